// The native decoders behind one interface. Everything here throws ClipError on bad input.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "audio/partial_file.h"

namespace fastio {

// A file, a range of one, or bytes in memory that outlive the reader.
struct AudioSource {
  std::string path;
  int64_t start_byte = 0;
  int64_t size_bytes = -1;        // -1: to the end of the file
  const uint8_t* data = nullptr;  // if set, size_bytes bytes are read from here instead
  std::shared_ptr<PartialFile> partial = nullptr;  // if set, those bytes are its pieces
};

struct AudioLimits {
  double max_seconds;  // of the span that is read, not of the recording
  int max_channels;
  int max_sample_rate;
  bool allow_partial_streams = false;
};

struct AudioInfo {
  int sample_rate;
  int channels;
  int64_t samples;  // per channel; exact
};

// How samples are stored, in torchaudio's terms.
struct StoredEncoding {
  const char* name = "UNKNOWN";
  int bits = 0;  // of a sample; 0 for a lossy codec
};

struct SampleSpan {
  int64_t first;
  int64_t count;
};

constexpr int kChannelMean = -1;
constexpr int kAllChannels = -2;  // written one channel after another

class AudioReader {
 public:
  virtual ~AudioReader() = default;
  virtual AudioInfo info() const = 0;
  virtual StoredEncoding encoding() const { return {}; }
  // Writes exactly span.count finite samples of a channel, or of kChannelMean or kAllChannels.
  // It may be called several times, with spans in any order.
  virtual void read(SampleSpan span, int channel, float* out) = 0;
  // Of a partial file: throws unless reading that span, or any part of it, would find its bytes.
  virtual void require_bytes(SampleSpan) {}
  // Whether info() or the samples would differ had open_audio been given no `wanted_rate`.
  virtual bool follows_wanted_rate() const { return false; }
  // False if nothing in the file promises its length, so that a cut would go unnoticed.
  virtual bool states_length() const { return true; }
  // Whether kChannelMean is no less work than kAllChannels, and is made with add_to_mean.
  virtual bool mixes_after_decoding() const { return false; }
};

// Reads the header only, and holds one file descriptor and no large buffer. The content picks the
// decoder; null means that no native decoder covers it.
// `wanted_rate` is the rate that the caller will resample to, or 0. A reader may then decode at
// that rate and report it in info(), or leave out the bands that resampling would remove.
std::unique_ptr<AudioReader> open_audio(const AudioSource& source, const AudioLimits& limits,
                                        int wanted_rate = 0);

// As open_audio's info(), but where that would read all of a long file, the length is the header's,
// which may be off by some milliseconds.
std::optional<AudioInfo> probe_audio(const AudioSource& source, const AudioLimits& limits);

// Has a partial file note what these spans lack, and gives those that lack something. A span is an
// offset and a duration in seconds, as for select_span. None if no native decoder covers the file.
using TimeSpans = std::vector<std::pair<double, double>>;
std::optional<TimeSpans> find_missing_bytes(const AudioSource& source, const AudioLimits& limits,
                                            const TimeSpans& spans);

// Manifests round their times, so a span may end this far past the recording (as in Kaldi).
constexpr double kMaxOvershootSeconds = 0.5;

// The samples that an offset and a duration select. A negative duration means to the end.
SampleSpan select_span(const AudioInfo& info, double offset_seconds, double duration_seconds,
                       const AudioLimits& limits,
                       double max_overshoot_seconds = kMaxOvershootSeconds);

// What every decoder checks before it allocates or writes.
void check_format(int64_t sample_rate, int channels, const AudioLimits& limits);
void check_channel(int channel, int channels);

// A time as error messages give it.
std::string seconds_text(double seconds);

}  // namespace fastio
