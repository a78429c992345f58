#include "audio/mixdown.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "audio/pcm.h"
#include "error.h"
#include "scratch.h"

namespace fastio {
namespace {

constexpr int64_t kBlockSamples = 1024;
constexpr int64_t kReadBlocks = 256;
// The mean's power as a share of what unrelated channels would leave. Real stereo is at 1 to 2.
constexpr double kCancelledShare = 0.06;
constexpr double kDoubtfulShare = 0.5;
// Channels below this, 70 dB under full scale, hold nothing that could be lost.
constexpr double kSilentPower = 1e-7;

// Writes a span of the clip, one channel after another.
using ReadChannels = std::function<void(SampleSpan, float*)>;

// The sum of squares about the block's own mean, so that a constant offset counts for nothing.
double block_energy(const float* values, int64_t count) {
  constexpr int kLanes = 16;  // Sums side by side, which the compiler may turn into vectors.
  float sums[kLanes] = {}, squares[kLanes] = {};
  const auto add = [&, origin = values[0]](int lane, float value) {
    sums[lane] += value - origin;
    squares[lane] += (value - origin) * (value - origin);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) add(lane, values[i + lane]);
  }
  for (; i < count; ++i) add(0, values[i]);
  const double sum = std::accumulate(sums, sums + kLanes, 0.0);
  return std::accumulate(squares, squares + kLanes, 0.0) - sum * sum / count;
}

// What the mean's energy over `span` would be, were the channels unrelated.
double unrelated_energy(const ReadChannels& read, SampleSpan span, int channels) {
  const int64_t step = std::max<int64_t>(1, kReadBlocks / channels) * kBlockSamples;
  std::vector<float> samples(std::min(step, span.count) * channels);
  double energy = 0;
  for (int64_t done = 0; done < span.count; done += step) {
    const int64_t count = std::min(step, span.count - done);
    read({span.first + done, count}, samples.data());
    for (int channel = 0; channel < channels; ++channel) {
      for (int64_t i = 0; i < count; i += kBlockSamples) {
        energy += block_energy(&samples[channel * count + i], std::min(kBlockSamples, count - i));
      }
    }
  }
  return energy / channels / channels;
}

// Decoders mix as they go, so the channels must be decoded again. One block of them, where the
// mean is loudest, clears nearly every clip.
void check_mean(const float* mean, int64_t samples, int channels, const ReadChannels& read) {
  SampleSpan loudest{0, std::min(kBlockSamples, samples)};
  double energy = 0, loudest_energy = 0;
  for (int64_t first = 0; first < samples; first += kBlockSamples) {
    const SampleSpan block{first, std::min(kBlockSamples, samples - first)};
    const double part = block_energy(mean + first, block.count);
    // Only channels beyond full scale could leave this much as a remainder.
    if (part / block.count > kCancelledShare / channels) return;
    energy += part;
    if (part > loudest_energy) loudest = block, loudest_energy = part;
  }
  // An even mean may be only the noise that is left, and then tells nothing of where speech is.
  const bool stands_out = loudest_energy / loudest.count > 2 * energy / samples;
  if (stands_out && loudest_energy > kDoubtfulShare * unrelated_energy(read, loudest, channels)) {
    return;
  }
  const double unrelated = unrelated_energy(read, {0, samples}, channels);
  if (energy < kCancelledShare * unrelated && unrelated * channels > kSilentPower * samples) {
    throw ClipError(
        "its channels cancel in their mean, as when one is the other inverted; pick one with "
        "channel=0, or with a channel column in the manifest");
  }
}

class CheckedReader final : public AudioReader {
 public:
  explicit CheckedReader(std::unique_ptr<AudioReader> reader) : reader_(std::move(reader)) {}

  AudioInfo info() const override { return reader_->info(); }
  StoredEncoding encoding() const override { return reader_->encoding(); }
  bool follows_wanted_rate() const override { return reader_->follows_wanted_rate(); }
  bool states_length() const override { return reader_->states_length(); }

  void read(SampleSpan span, int channel, float* out) override {
    const bool is_short = span.count * info().channels <= kMaxKeptValues;
    if (channel == kChannelMean && is_short && reader_->mixes_after_decoding()) {
      return mix_and_check(span, out);
    }
    reader_->read(span, channel, out);
    if (channel != kChannelMean) return;
    check_mean(out, span.count, info().channels, [&](SampleSpan part, float* channels) {
      reader_->read({span.first + part.first, part.count}, kAllChannels, channels);
    });
  }

 private:
  static constexpr int64_t kMaxKeptValues = 1 << 17;  // They stay in the L2 cache.

  // Starting AAC's decoder again for the check would cost as much as decoding a crop.
  void mix_and_check(SampleSpan span, float* mean) {
    const int channels = info().channels;
    thread_local Scratch scratch;
    auto* const rows = static_cast<float*>(scratch.reserve(channels * span.count * sizeof(float)));
    reader_->read(span, kAllChannels, rows);
    std::copy_n(rows, span.count, mean);
    for (int channel = 1; channel < channels; ++channel) {
      add_to_mean(rows + channel * span.count, span.count, channel, channels, mean);
    }
    check_finite(mean, span.count);
    check_mean(mean, span.count, channels, [&](SampleSpan part, float* out) {
      for (int channel = 0; channel < channels; ++channel) {
        std::copy_n(rows + channel * span.count + part.first, part.count,
                    out + channel * part.count);
      }
    });
  }

  std::unique_ptr<AudioReader> reader_;
};

}  // namespace

std::unique_ptr<AudioReader> with_mixdown_check(std::unique_ptr<AudioReader> reader) {
  if (!reader || reader->info().channels == 1) return reader;
  return std::make_unique<CheckedReader>(std::move(reader));
}

void add_to_mean(const float* values, int64_t count, int channel, int channels,
                 float* __restrict mean) {
  const float scale = channel + 1 < channels ? 1 : 1.0f / channels;
  for (int64_t i = 0; i < count; ++i) mean[i] = (mean[i] + values[i]) * scale;
}

void check_mixdown(const float* interleaved, int64_t samples, int channels, const float* mean) {
  check_mean(mean, samples, channels, [&](SampleSpan part, float* out) {
    pcm_kernels().select(interleaved + part.first * channels, part.count, channels, kAllChannels,
                         out, part.count);
  });
}

}  // namespace fastio
