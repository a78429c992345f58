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

// soxr's filter reaches about 104 samples either way, counted at the lower rate.
constexpr int kHostFilterReach = 128;

Decoded decode_with_library(const Host& host, const Part& part, double offset_seconds,
                            double crop_seconds, int wanted_rate) {
  Decoded decoded;
  host.call(&Host::decode, part.handle, offset_seconds, crop_seconds, part.channel, wanted_rate,
            &decoded);
  if (!decoded.samples) throw ClipError(decoded.error);
  return decoded;
}

// Has a library decode each span of the recording that is asked for. Given the part's own span
// decoded, it serves that instead.
class LibraryReader : public AudioReader {
 public:
  LibraryReader(const Part& part, int wanted_rate, const Host& host, AudioInfo info,
                const float* decoded)
      : part_(part), wanted_rate_(wanted_rate), host_(host), info_(info), decoded_(decoded) {}

  AudioInfo info() const override { return info_; }
  bool follows_wanted_rate() const override { return info_.sample_rate == wanted_rate_; }
  bool states_length() const override { return false; }
  void read(SampleSpan span, int, float* out) override {
    if (decoded_) return (void)std::copy_n(decoded_ + span.first, span.count, out);
    const double rate = info_.sample_rate;
    const Decoded found =
        decode_with_library(host_, part_, span.first / rate, span.count / rate, wanted_rate_);
    if (found.count != span.count) throw ClipError("it changed while it was being read");
    std::copy_n(found.samples, span.count, out);
  }

 private:
  const Part& part_;
  const int wanted_rate_;
  const Host host_;
  const AudioInfo info_;
  const float* const decoded_;
};

template <typename Work>
void blaming(const Part& part, Work work) {
  try {
    work();
  } catch (const ClipError& error) {
    throw PartError(error.what(), part.handle);
  }
}

// The rate whose band the target keeps, for open_audio.
int wanted_rate(const Part& part, Target target) {
  if (target.refuses_other_rates) return 0;
  if (target.filter == Filter::kTorchaudio) return kEveryBandRate;
  return std::min<double>(std::ceil(target.sample_rate / std::min(part.speed, 1.0)),
                          kEveryBandRate);
}

Conversion find_conversion(int from_rate, int to_rate, Filter filter, double speed,
                           Worker& worker) {
  if (speed != 1) {
    from_rate = std::max<int>(std::lround(from_rate * speed), 1);
    const int common = std::gcd(from_rate, to_rate);
    from_rate /= common, to_rate /= common;
  }
  Conversion conversion = {from_rate, to_rate, nullptr};
  if (!conversion.is_needed()) return conversion;
  for (const ClipResampler* known : worker.resamplers) {
    if (known->converts(from_rate, to_rate, filter)) return {from_rate, to_rate, known};
  }
  const Stopwatch stopwatch(worker.seconds.resample);
  worker.host.call(&Host::find_resampler, from_rate, to_rate, filter, speed != 1,
                   &conversion.native);
  if (conversion.native) worker.resamplers.push_back(conversion.native);
  return conversion;
}

}  // namespace

int64_t Conversion::length(int64_t samples) const {
  return native ? native->converted_samples(samples)
                : resampled_length(samples, from_rate, to_rate);
}

SampleSpan Conversion::input_of(SampleSpan wanted, int64_t clip_samples) const {
  SampleSpan input = wanted;
  if (native) {
    input = native->input_of(wanted);
  } else if (is_needed()) {
    // It starts where samples of both rates coincide.
    const int common = std::gcd(from_rate, to_rate);
    const int64_t in_period = from_rate / common, out_period = to_rate / common;
    const int64_t margin = kHostFilterReach / std::min(in_period, out_period) + 1;
    const int64_t first = wanted.first / out_period - margin;
    const int64_t end = (wanted.first + wanted.count) / out_period + 1 + margin;
    input = {first * in_period, (end - first) * in_period};
  }
  const int64_t first = std::clamp<int64_t>(input.first, 0, clip_samples - 1);
  return {first, std::clamp(input.first + input.count, first + 1, clip_samples) - first};
}

void Conversion::run(const Host& host, ClipSpan in, SampleSpan wanted, float* out) const {
  if (native) return native->run(in, wanted, out);
  const int64_t skipped = wanted.first - in.span.first * to_rate / from_rate;
  std::vector<float> converted(std::max(length(in.span.count), skipped + wanted.count));
  host.call(&Host::resample, in.samples, in.span.count, from_rate, to_rate, converted.data());
  std::copy_n(converted.begin() + skipped, wanted.count, out);
}

Recording::Recording(const Part& part, int wanted_rate, bool is_for_spans, Worker& worker)
    : part_(part), wanted_rate_(wanted_rate) {
  {
    const Stopwatch stopwatch(worker.seconds.open);
    reader_ = open_audio(part.source, part.limits, wanted_rate);
  }
  is_native_ = reader_ != nullptr;
  if (!is_native_) {
    const Stopwatch stopwatch(worker.seconds.decode);
    AudioInfo info = {};
    Decoded decoded;
    if (is_for_spans) worker.host.call(&Host::measure, part.handle, wanted_rate, &info);
    is_decoded_ = !info.samples;
    if (is_decoded_) {
      decoded = decode_with_library(worker.host, part, part.offset_seconds, part.crop_seconds,
                                    wanted_rate);
      info = {decoded.sample_rate, 1, decoded.count};
    }
    reader_ =
        std::make_unique<LibraryReader>(part, wanted_rate, worker.host, info, decoded.samples);
  }
  info_ = reader_->info();
  follows_wanted_rate_ = reader_->follows_wanted_rate();
  span_ = is_decoded_ ? SampleSpan{0, info_.samples}
                      : select_span(info_, part.offset_seconds, part.crop_seconds, part.limits);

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
  if (kept_ || is_decoded_) return;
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

PartReader::PartReader(const Part& part, Target target, Worker& worker, const PartReader* sibling)
    : part_(part),
      silence_before_(std::llround(part.silence_before_seconds * target.sample_rate)),
      silence_after_(std::llround(part.silence_after_seconds * target.sample_rate)) {
  const bool may_share = sibling && !sibling->recording_->follows_wanted_rate();
  // Opening a file shows whether this rate changes its samples. With a library it also decodes it.
  if (!may_share || sibling->recording_->is_native()) {
    blaming(part, [&] {
      recording_ =
          std::make_shared<Recording>(part, wanted_rate(part, target), target.is_for_spans, worker);
    });
  }
  if (may_share && !(recording_ && recording_->follows_wanted_rate())) {
    recording_ = sibling->recording_;
  }
  const int decoded_rate = recording_->sample_rate();
  if (target.refuses_other_rates && decoded_rate != target.sample_rate) {
    throw RateError("it is at " + std::to_string(decoded_rate) + " Hz, not " +
                        std::to_string(target.sample_rate) + " Hz",
                    part.handle);
  }
  conversion_ =
      find_conversion(decoded_rate, target.sample_rate, target.filter, part.speed, worker);
  const int64_t decoded = recording_->samples(), from_rate = conversion_.from_rate;
  const int64_t rounded = (decoded * conversion_.to_rate + from_rate / 2) / from_rate;
  sounding_ = part.speed == 1 ? conversion_.length(decoded) : std::max<int64_t>(rounded, 1);
}

void PartReader::require_listed_length() const {
  const double seconds = static_cast<double>(recording_->samples()) / recording_->sample_rate();
  if (part_.listed_seconds < 0 || seconds <= 2 * part_.listed_seconds + kMostUnlistedSeconds)
    return;
  throw PartError("it is listed as " + seconds_text(part_.listed_seconds) + " but lasts " +
                      seconds_text(seconds) +
                      "; correct the manifest, or give the row an offset to read only that much",
                  part_.handle);
}

void PartReader::read(SampleSpan span, float* out, Worker& worker) {
  const int64_t before = std::clamp<int64_t>(silence_before_ - span.first, 0, span.count);
  const int64_t first = span.first + before - silence_before_;
  const int64_t count = std::clamp<int64_t>(sounding_ - first, 0, span.count - before);
  std::fill_n(out, before, 0.0f);
  if (count) read_sound({first, count}, out + before, worker);
  std::fill(out + before + count, out + span.count, 0.0f);
}

void PartReader::read_sound(SampleSpan span, float* out, Worker& worker) {
  const int64_t whole = recording_->samples();
  const SampleSpan input = conversion_.input_of(span, whole);
  float* const decoded =
      conversion_.is_needed() ? reserve_floats(worker.buffers.decoded, input.count) : out;
  blaming(part_, [&] {
    if (recording_.use_count() > 1 && input.count == whole) recording_->keep_decoded(worker);
    recording_->read(input, decoded, worker);
  });
  if (conversion_.is_needed()) {
    const Stopwatch stopwatch(worker.seconds.resample);
    conversion_.run(worker.host, {decoded, input, whole}, span, out);
  }
  if (const float gain = part_.gain; gain != 1) {
    for (int64_t i = 0; i < span.count; ++i) out[i] *= gain;
  }
}

}  // namespace fastio
