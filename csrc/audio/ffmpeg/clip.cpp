#include "audio/ffmpeg/clip.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "audio/pcm.h"
#include "error.h"

namespace fastio::ffmpeg {
namespace {

// Lossy decoders need some audio before a segment to settle.
constexpr double kWarmUpSeconds = 0.5;
// Headers count the encoder's delay and padding in different ways.
constexpr double kMaxShortfallSeconds = 0.3;
constexpr double kMaxSamples = 0x1p48;

bool ends_like_flac(const std::string& path) {
  return path.size() >= 5 && strcasecmp(&path[path.size() - 5], ".flac") == 0;
}

// Appends `count` samples of each channel, from `skip` on.
void append(const AVFrame& frame, int channels, int64_t skip, int64_t count,
            std::vector<float>& out) {
  // By FFmpeg's numbers of sample formats, and whether each channel has a plane of its own.
  constexpr struct {
    PcmType type;
    int bytes;
    bool is_planar;
  } kFormats[] = {
      {PcmType::kUnsigned, 1, false}, {PcmType::kSigned, 2, false}, {PcmType::kSigned, 4, false},
      {PcmType::kFloat, 4, false},    {PcmType::kFloat, 8, false},  {PcmType::kUnsigned, 1, true},
      {PcmType::kSigned, 2, true},    {PcmType::kSigned, 4, true},  {PcmType::kFloat, 4, true},
      {PcmType::kFloat, 8, true},     {PcmType::kSigned, 8, false}, {PcmType::kSigned, 8, true}};
  if (size_t(frame.format) >= std::size(kFormats)) throw ClipError(kNotAudio);
  const auto [type, bytes, is_planar] = kFormats[frame.format];
  const PcmEncoding encoding{type, bytes, false};
  out.resize(out.size() + count * channels);
  float* const target = out.data() + out.size() - count * channels;
  if (!is_planar || channels == 1) {
    const uint8_t* const first = frame.planes[0] + skip * channels * bytes;
    return pcm_kernels().convert(encoding, first, count * channels, target);
  }
  std::vector<float> plane(count);
  for (int channel = 0; channel < channels; ++channel) {
    pcm_kernels().convert(encoding, frame.planes[channel] + skip * bytes, count, plane.data());
    for (int64_t i = 0; i < count; ++i) target[i * channels + channel] = plane[i];
  }
}

}  // namespace

std::unique_ptr<Clip> Clip::open(const AudioSource& source, const AudioLimits& limits) {
  const Library* const av = library();
  return av ? std::make_unique<Clip>(*av, source, limits) : nullptr;
}

Clip::Clip(const Library& av, const AudioSource& source, const AudioLimits& limits)
    : av_(av), bytes_(source), limits_(limits), is_named_flac_(ends_like_flac(source.path)) {
  const std::unique_ptr<Stream> stream = open_stream();
  // Only a decoded frame has the true format.
  const AVFrame* frame = stream->next_frame();
  if (!frame) throw ClipError(kNotAudio);
  info_ = {stream->decoder().sample_rate(), stream->decoder().channels(), 0};
  check_format(info_.sample_rate, info_.channels, limits);
  tick_seconds_ = stream->tick_seconds();
  origin_ = frame->pts == kNoTimestamp ? 0 : frame->pts;
  first_frame_samples_ = frame->samples;  // The encoder's delay may have shortened it.
  for (int i = 0; i < 3 && (frame = stream->next_frame()); ++i) {
    step_samples_ = std::gcd(step_samples_, frame->samples);
  }
  // Shorten's packets are mere runs of bytes.
  has_timeline_ = !stream->is_format({"nistsphere", "shn"});
  states_length_ = stream->promised_seconds() > 0;
  const double seconds = states_length_ ? stream->promised_seconds() : measure_seconds();
  info_.samples = std::clamp<double>(std::round(seconds * info_.sample_rate), first_frame_samples_,
                                     kMaxSamples);
}

std::unique_ptr<Stream> Clip::open_stream() const {
  // Without the hint, FFmpeg cannot tell a FLAC stream that starts in the middle of a frame.
  return std::make_unique<Stream>(av_, bytes_, is_named_flac_ ? "clip.flac" : "clip");
}

double Clip::measure_seconds() {
  const std::unique_ptr<Stream> stream = open_stream();
  if (!has_timeline_) {
    double samples = 0;
    while (const AVFrame* const frame = stream->next_frame()) samples += frame->samples;
    return samples / info_.sample_rate;
  }
  // In these a jump in the timestamps is a join between recordings. In the others it is a pause.
  const bool may_join = stream->is_format({"mpeg", "mpegts"});
  double origin = origin_;
  std::optional<double> end;
  while (const AVPacket* const packet = stream->next_packet()) {
    const double start = packet->pts == kNoTimestamp ? end.value_or(0) : packet->pts;
    if (may_join && end && std::abs(start - *end) * tick_seconds_ > kMinJumpSeconds) {
      origin += start - *end;
      end.reset();
      has_timeline_ = false;
    }
    end = std::max(end.value_or(start), start + packet->duration);
  }
  return (end.value_or(0) - origin) * tick_seconds_;
}

// Timestamps are often in milliseconds, but frames come in steps.
int64_t Clip::position_of(const AVFrame& frame) const {
  const double tick_samples = tick_seconds_ * info_.sample_rate;
  double position = (double(frame.pts) - origin_) * tick_samples;
  if (step_samples_ && tick_samples > 1) {
    const double error = std::remainder(position - first_frame_samples_, step_samples_);
    if (std::abs(error) <= 2 * tick_samples) position -= error;
  }
  return std::clamp(std::round(position), -kMaxSamples, kMaxSamples);
}

Clip::Cursor Clip::seek(int64_t first) const {
  const double seconds = double(first) / info_.sample_rate - kWarmUpSeconds;
  if (seconds > 0 && has_timeline_) {
    std::unique_ptr<Stream> stream = open_stream();
    try {
      // A decoder may shorten the first frame after a seek, as if it were the file's.
      const bool has_moved = stream->seek(std::min(origin_ + seconds / tick_seconds_, 0x1p62));
      const AVFrame* const frame =
          has_moved && stream->next_frame() ? stream->next_frame() : nullptr;
      if (frame && frame->pts != kNoTimestamp && position_of(*frame) <= first) {
        return {std::move(stream), frame, position_of(*frame)};
      }
    } catch (const ClipError&) {  // Damage that matters is met again.
    }
  }
  // Also where the container cannot seek, or lands too late.
  std::unique_ptr<Stream> stream = open_stream();
  const AVFrame* const frame = stream->next_frame();
  return {std::move(stream), frame, 0};
}

std::vector<float> Clip::read(SampleSpan span) const {
  const int64_t end = span.first + span.count;
  const int64_t stop = end == info_.samples ? INT64_MAX : end;
  std::vector<float> out;
  auto [stream, frame, position] = seek(span.first);
  // Takes the next `count` samples of `from`, or of silence.
  const auto take = [&, &position = position](const AVFrame* from, int64_t count) {
    const int64_t begin = std::max(position, span.first), until = std::min(position + count, stop);
    if (until > end) {  // The header has understated the length.
      select_span({info_.sample_rate, info_.channels, until - span.first}, 0, -1, limits_);
    }
    if (begin < until && from) append(*from, info_.channels, begin - position, until - begin, out);
    if (begin < until && !from) out.resize(out.size() + (until - begin) * info_.channels);
    position += count;
  };
  for (; frame; frame = stream->next_frame()) {
    const Decoder& decoder = stream->decoder();
    if (decoder.sample_rate() != info_.sample_rate || decoder.channels() != info_.channels) {
      throw ClipError("its sample rate or channels change mid-stream; re-encode it");
    }
    if (frame->pts != kNoTimestamp && has_timeline_) {
      const int64_t pause = position_of(*frame) - position;
      if (pause > kMinJumpSeconds * info_.sample_rate) take(nullptr, pause);
    }
    take(frame, frame->samples);
    if (position >= stop) break;
  }
  if (out.empty() ||
      (states_length_ && end - position > kMaxShortfallSeconds * info_.sample_rate)) {
    throw ClipError("the file is cut off: its audio ends before the " +
                    seconds_text(double(info_.samples) / info_.sample_rate) +
                    " that its header promises");
  }
  return out;
}

}  // namespace fastio::ffmpeg
