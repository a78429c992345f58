#include "audio/clip_resampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "scratch.h"

namespace fastio {
namespace {

constexpr double kZeroCrossings = 6, kRolloff = 0.99;
// A table shorter than this is repeated, so that each call of the kernel has enough to do.
constexpr int kFewestTableResults = 128;
// The inputs and results of one call of the kernel, which stay in the L1 cache.
constexpr int64_t kPieceFloats = 6000;

int64_t rounded_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

double windowed_sinc(double crossings) {
  if (std::abs(crossings) >= kZeroCrossings) return 0;
  const double angle = M_PI * crossings, root = std::cos(angle / kZeroCrossings / 2);
  return angle == 0 ? 1 : std::sin(angle) / angle * root * root;
}

}  // namespace

int64_t resampled_length(int64_t samples, int from_rate, int to_rate) {
  return std::ceil(samples * (static_cast<double>(to_rate) / from_rate));
}

SoxrResampler::SoxrResampler(int from_rate, int to_rate, BlockShape input, BlockShape output,
                             const std::vector<float>& gains, std::vector<std::vector<float>> start)
    : ClipResampler(from_rate, to_rate, Filter::kSoxr),
      blocks_(input, output, gains),
      start_(std::move(start)) {}

int64_t SoxrResampler::converted_samples(int64_t clip_samples) const {
  return resampled_length(clip_samples, from_rate_, to_rate_);
}

void SoxrResampler::run(ClipSpan in, SampleSpan wanted, float* out) const {
  blocks_.run(in, wanted, out);
  const int64_t end = wanted.first + wanted.count;
  const int64_t early = in.span.first ? 0 : std::min<int64_t>(start_.size(), in.span.count);
  for (int64_t i = 0; i < early; ++i) {
    const int64_t reach = std::min<int64_t>(start_[i].size(), end);
    for (int64_t j = wanted.first; j < reach; ++j) {
      out[j - wanted.first] += in.samples[i] * start_[i][j];
    }
  }
  // soxr rounds the length to the nearest, and librosa fills up with silence.
  const int64_t filled = in.clip_samples / (static_cast<double>(from_rate_) / to_rate_) + 0.5;
  std::fill(out + std::clamp(filled, wanted.first, end) - wanted.first, out + wanted.count, 0.0f);
}

SincResampler::SincResampler(int from_rate, int to_rate)
    : ClipResampler(from_rate, to_rate, Filter::kTorchaudio) {
  if (from_rate < 1 || to_rate < 1) throw std::invalid_argument("a rate must be positive");
  const int common = std::gcd(from_rate, to_rate);
  in_period_ = from_rate / common, out_period_ = to_rate / common;
  const double crossings_per_period = kRolloff * std::min(in_period_, out_period_);
  const double gain = crossings_per_period / in_period_;
  const double reach = kZeroCrossings * in_period_ / crossings_per_period;
  fill_table(reach, [&](int64_t phase, int64_t input) {
    const double periods = static_cast<double>(input) / in_period_ - time_of(phase);
    return gain * windowed_sinc(periods * crossings_per_period);
  });
}

SincResampler::SincResampler(int in_period, int out_period, int width, const float* kernel)
    : ClipResampler(in_period, out_period, Filter::kTorchaudio),
      in_period_(in_period),
      out_period_(out_period) {
  const int64_t row = in_period + 2 * int64_t{width};
  fill_table(width, [&](int64_t phase, int64_t input) {
    return input + width < row ? kernel[phase * row + input + width] : 0.0f;
  });
}

template <typename WeightOf>
void SincResampler::fill_table(double reach, WeightOf weight_of) {
  taps_ = rounded_up(std::ceil(2 * reach), kSincGroup);
  const int64_t unit = std::lcm<int64_t>(out_period_, kSincGroup);
  const int64_t results = rounded_up(kFewestTableResults, unit);
  table_inputs_ = results / out_period_ * in_period_;
  weights_.reserve(results * taps_);
  for (int64_t result = 0; result < results; ++result) {
    const int64_t phase = result % out_period_;
    const int64_t first = std::floor(time_of(phase) * in_period_ - reach) + 1;
    first_inputs_.push_back(result / out_period_ * in_period_ + first);
    for (int64_t input = first; input < first + taps_; ++input) {
      weights_.push_back(weight_of(phase, input));
    }
  }
}

// In periods. torchaudio's Resample rounds this to float32, which shows in a log-mel's top bins.
double SincResampler::time_of(int64_t phase) const {
  return static_cast<float>(phase) / out_period_;
}

int64_t SincResampler::converted_samples(int64_t clip_samples) const {
  // torchaudio rounds to float32 first, which now and then drops a sample.
  const float rounded = static_cast<double>(clip_samples * out_period_) / in_period_;
  return std::min<int64_t>(std::ceil(rounded), (clip_samples / in_period_ + 1) * out_period_);
}

int64_t SincResampler::first_input_of(int64_t result) const {
  const int64_t size = first_inputs_.size();
  return result / size * table_inputs_ + first_inputs_[result % size];
}

SampleSpan SincResampler::input_of(SampleSpan wanted) const {
  const int64_t first = first_input_of(wanted.first);
  return {first, first_input_of(wanted.first + wanted.count - 1) + taps_ - first};
}

void SincResampler::run(ClipSpan in, SampleSpan wanted, float* out) const {
  const ResampleKernel& kernel = resample_kernel();
  const SumTaps sum_taps = out_period_ == 1 ? kernel.sum_equal_taps : kernel.sum_taps;
  const int64_t size = first_inputs_.size(), end = wanted.first + wanted.count;
  const int64_t most_repeats = std::max<int64_t>(1, kPieceFloats / (size + table_inputs_));
  thread_local Scratch scratch;
  for (int64_t done = wanted.first / kSincGroup * kSincGroup; done < end;) {
    const int64_t row = done % size;
    const int64_t count = std::min(size - row, rounded_up(end - done, kSincGroup));
    const int64_t repeats = row ? 1 : std::clamp<int64_t>((end - done) / size, 1, most_repeats);
    const SampleSpan piece = {done, count * repeats};
    const SampleSpan needed = input_of(piece);
    auto* const spare =
        static_cast<float*>(scratch.reserve((piece.count + needed.count) * sizeof(float)));
    const float* const input = with_silence_around(
        in.samples, in.span.count, needed.first - in.span.first, needed.count, spare + piece.count);
    write_within(piece, wanted, out, spare, [&](float* results) {
      const float* const weights = &weights_[row * taps_];
      sum_taps({&first_inputs_[row], weights, taps_, count, repeats, table_inputs_}, input,
               results);
    });
    done += piece.count;
  }
  scratch.release_if_large();
}

}  // namespace fastio
