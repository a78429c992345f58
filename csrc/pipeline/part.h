// From a span of a recording to its samples at a wanted rate.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "audio/reader.h"
#include "error.h"
#include "pipeline/worker.h"

namespace fastio {

// As fastio/audio/part.py describes it.
struct Part {
  AudioSource source;
  AudioLimits limits;
  Handle handle = nullptr;
  double offset_seconds = 0, crop_seconds = -1, listed_seconds = -1;
  int channel = kChannelMean;
  double silence_before_seconds = 0, silence_after_seconds = 0, speed = 1, gain = 1;
};

struct PartError : ClipError {
  PartError(const std::string& cause, Handle part) : ClipError(cause), part(part) {}
  Handle part;
};

// What a part is read for.
struct Target {
  int sample_rate;
  Filter filter = Filter::kSoxr;
  bool refuses_other_rates = false;
  bool is_for_spans = false;  // so that a library should decode nothing until it is asked
};

// The part is at another rate than a target that refuses those. That is no fault of its row.
struct RateError : PartError {
  using PartError::PartError;
};

// Between two rates, or by a change of speed.
struct Conversion {
  int from_rate, to_rate;
  const ClipResampler* native;  // null leaves it to the host

  bool is_needed() const { return from_rate != to_rate; }
  int64_t length(int64_t samples) const;
  // The part of a clip that a span of the result depends on.
  SampleSpan input_of(SampleSpan wanted, int64_t clip_samples) const;
  void run(const Host& host, ClipSpan in, SampleSpan wanted, float* out) const;
};

// A part's span at the rate of its decoder, which is native or a library's.
class Recording {
 public:
  Recording(const Part& part, int wanted_rate, bool is_for_spans, Worker& worker);
  Recording(const Recording&) = delete;
  ~Recording() { close(); }

  int sample_rate() const { return info_.sample_rate; }
  int64_t samples() const { return span_.count; }
  bool is_native() const { return is_native_; }
  bool follows_wanted_rate() const { return follows_wanted_rate_; }
  // `within` counts from the span's start.
  void read(SampleSpan within, float* out, Worker& worker);
  // Decodes the span once, for several reads.
  void keep_decoded(Worker& worker);
  // Frees the file and what was kept. A later read opens it again.
  void close();

 private:
  const Part& part_;
  const int wanted_rate_;
  AudioInfo info_;
  SampleSpan span_;
  bool follows_wanted_rate_, is_native_, is_decoded_ = false;
  std::unique_ptr<AudioReader> reader_;
  std::unique_ptr<float[]> kept_;
};

// A part at one rate. Everything here throws PartError.
class PartReader {
 public:
  // Shares the decoding of `sibling`, the same part at another rate, if that changes no sample.
  PartReader(const Part& part, Target target, Worker& worker, const PartReader* sibling = nullptr);

  int64_t samples() const { return silence_before_ + sounding_ + silence_after_; }
  // Fails a file that is far longer than listed, since its whole batch would be padded to it.
  void require_listed_length() const;
  // Decodes no more than the span depends on.
  void read(SampleSpan span, float* out, Worker& worker);
  void close() { recording_->close(); }

 private:
  void read_sound(SampleSpan span, float* out, Worker& worker);

  const Part& part_;
  std::shared_ptr<Recording> recording_;
  Conversion conversion_;
  int64_t silence_before_, sounding_, silence_after_;
};

}  // namespace fastio
