#include "pipeline/part.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

namespace fastio {
namespace {

// Files stay open from their headers to their samples, but a process may have as few as 1,024.
constexpr int kMaxOpenFiles = 384;
std::atomic<int> open_files{0};

// Decoders and manifests disagree a little about the lengths of compressed files.
constexpr double kMostMissingFraction = 0.05;
constexpr double kMostUnlistedSeconds = 30;

class LibraryReader : public AudioReader {
 public:
  LibraryReader(const Part& part, int wanted_rate, const Host& host) : wanted_rate_(wanted_rate) {
    host.call(&Host::decode, part.handle, part.offset_seconds, part.crop_seconds, part.channel,
              wanted_rate, &decoded_);
    if (!decoded_.samples) throw ClipError(decoded_.error);
  }

  AudioInfo info() const override { return {decoded_.sample_rate, 1, decoded_.count}; }
  bool follows_wanted_rate() const override { return decoded_.sample_rate == wanted_rate_; }
  bool states_length() const override { return false; }
  void read(SampleSpan span, int, float* out) override {
    std::copy_n(decoded_.samples + span.first, span.count, out);
  }

 private:
  int wanted_rate_;
  Decoded decoded_;
};

template <typename Work>
void blaming(const Part& part, Work work) {
  try {
    work();
  } catch (const ClipError& error) {
    throw PartError(error.what(), part.handle);
  }
}

Conversion find_conversion(int from_rate, int to_rate, double speed, Worker& worker) {
  if (speed != 1) {
    from_rate = std::max<int>(std::lround(from_rate * speed), 1);
    const int common = std::gcd(from_rate, to_rate);
    from_rate /= common, to_rate /= common;
  }
  Conversion conversion = {from_rate, to_rate, nullptr};
  if (!conversion.is_needed()) return conversion;
  for (const ClipResampler* known : worker.resamplers) {
    if (known->converts(from_rate, to_rate)) return {from_rate, to_rate, known};
  }
  const Stopwatch stopwatch(worker.seconds.resample);
  worker.host.call(&Host::find_resampler, from_rate, to_rate, speed != 1, &conversion.native);
  if (conversion.native) worker.resamplers.push_back(conversion.native);
  return conversion;
}

}  // namespace

void Conversion::run(const Host& host, const float* in, int64_t count, float* out) const {
  if (native) return native->run(in, count, out);
  host.call(&Host::resample, in, count, from_rate, to_rate, out);
}

Recording::Recording(const Part& part, int wanted_rate, Worker& worker)
    : part_(part), wanted_rate_(wanted_rate) {
  {
    const Stopwatch stopwatch(worker.seconds.open);
    reader_ = open_audio(part.source, part.limits, wanted_rate);
  }
  is_native_ = reader_ != nullptr;
  if (!is_native_) {
    const Stopwatch stopwatch(worker.seconds.decode);
    reader_ = std::make_unique<LibraryReader>(part, wanted_rate, worker.host);
  }
  info_ = reader_->info();
  follows_wanted_rate_ = reader_->follows_wanted_rate();
  span_ = is_native_ ? select_span(info_, part.offset_seconds, part.crop_seconds, part.limits)
                     : SampleSpan{0, info_.samples};

  const double seconds = static_cast<double>(span_.count) / info_.sample_rate;
  const double tolerance = std::max(kMaxOvershootSeconds, kMostMissingFraction * seconds);
  if (!reader_->states_length() && part.listed_seconds > seconds + tolerance) {
    throw ClipError("it is listed as " + seconds_text(part.listed_seconds) + " but ends after " +
                    seconds_text(seconds) +
                    ", so it seems to be cut off; get it again, or correct the manifest");
  }
  if (is_native_ && ++open_files > kMaxOpenFiles) close();
}

void Recording::read(SampleSpan within, float* out, Worker& worker) {
  const Stopwatch stopwatch(worker.seconds.decode);
  if (kept_) return (void)std::copy_n(kept_.get() + within.first, within.count, out);
  if (!reader_) {
    reader_ = open_audio(part_.source, part_.limits, wanted_rate_);
    if (reader_) ++open_files;
    const AudioInfo now = reader_ ? reader_->info() : AudioInfo{};
    if (now.samples != info_.samples || now.sample_rate != info_.sample_rate) {
      throw ClipError("it changed while it was being read");
    }
  }
  reader_->read({span_.first + within.first, within.count}, part_.channel, out);
  close();
}

void Recording::keep_decoded(Worker& worker) {
  if (kept_ || !is_native_) return;
  std::unique_ptr<float[]> samples(new float[span_.count]);
  read({0, span_.count}, samples.get(), worker);
  kept_ = std::move(samples);
}

void Recording::close() {
  kept_.reset();
  if (!is_native_ || !reader_) return;
  reader_.reset();
  --open_files;
}

PartReader::PartReader(const Part& part, int sample_rate, Worker& worker, const PartReader* sibling)
    : part_(part),
      silence_before_(std::llround(part.silence_before_seconds * sample_rate)),
      silence_after_(std::llround(part.silence_after_seconds * sample_rate)) {
  const bool may_share = sibling && !sibling->recording_->follows_wanted_rate();
  // Opening a file shows whether this rate changes its samples. With a library it also decodes it.
  if (!may_share || sibling->recording_->is_native()) {
    const int wanted_rate =
        part.speed == 1 ? sample_rate : 0;  // A change of speed moves the bands.
    blaming(part, [&] { recording_ = std::make_shared<Recording>(part, wanted_rate, worker); });
  }
  if (may_share && !(recording_ && recording_->follows_wanted_rate())) {
    recording_ = sibling->recording_;
  }
  conversion_ = find_conversion(decoded_rate(), sample_rate, part.speed, worker);
  const int64_t decoded = recording_->samples(), from_rate = conversion_.from_rate;
  const int64_t rounded = (decoded * conversion_.to_rate + from_rate / 2) / from_rate;
  sounding_ = part.speed == 1 ? conversion_.length(decoded) : std::max<int64_t>(rounded, 1);
}

void PartReader::require_listed_length() const {
  const double seconds = static_cast<double>(recording_->samples()) / decoded_rate();
  if (part_.listed_seconds < 0 || seconds <= 2 * part_.listed_seconds + kMostUnlistedSeconds)
    return;
  throw PartError("it is listed as " + seconds_text(part_.listed_seconds) + " but lasts " +
                      seconds_text(seconds) +
                      "; correct the manifest, or give the row an offset to read only that much",
                  part_.handle);
}

void PartReader::read(float* out, Worker& worker) {
  const int64_t count = recording_->samples();
  float* const sound = std::fill_n(out, silence_before_, 0.0f);
  float* const decoded =
      conversion_.is_needed() ? reserve_floats(worker.buffers.decoded, count) : sound;
  blaming(part_, [&] {
    if (recording_.use_count() > 1) recording_->keep_decoded(worker);
    recording_->read({0, count}, decoded, worker);
  });
  if (conversion_.is_needed()) {
    const Stopwatch stopwatch(worker.seconds.resample);
    conversion_.run(worker.host, decoded, count, sound);
  }
  if (const float gain = part_.gain; gain != 1) {
    for (int64_t i = 0; i < sounding_; ++i) sound[i] *= gain;
  }
  std::fill_n(sound + sounding_, silence_after_, 0.0f);
}

bool PartReader::reads_spans() const {
  return !conversion_.is_needed() && samples() == sounding_ && part_.gain == 1 &&
         recording_.use_count() == 1 && !recording_->follows_wanted_rate();
}

void PartReader::read_span(SampleSpan span, float* out, Worker& worker) {
  blaming(part_, [&] { recording_->read(span, out, worker); });
}

}  // namespace fastio
