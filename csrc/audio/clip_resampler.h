// Converts clips between two rates, with the length and the edges that another library gives.
#pragma once

#include "audio/resampler.h"

namespace fastio {

enum class Filter { kSoxr, kTorchaudio };

// torchaudio's filter lets some of every band through, so a decoder is asked for this rate.
constexpr int kEveryBandRate = 1 << 30;

// librosa's.
int64_t resampled_length(int64_t samples, int from_rate, int to_rate);

// A span comes out bit for bit as it does within the whole clip. Thread-safe.
class ClipResampler {
 public:
  ClipResampler(int from_rate, int to_rate, Filter filter)
      : from_rate_(from_rate), to_rate_(to_rate), filter_(filter) {}
  virtual ~ClipResampler() = default;

  bool converts(int from_rate, int to_rate, Filter filter) const {
    return from_rate == from_rate_ && to_rate == to_rate_ && filter == filter_;
  }
  virtual int64_t converted_samples(int64_t clip_samples) const = 0;
  // The input that a span of the result depends on. It may reach beyond the clip.
  virtual SampleSpan input_of(SampleSpan wanted) const = 0;
  // `in` holds all of input_of(wanted) that lies within the clip.
  virtual void run(ClipSpan in, SampleSpan wanted, float* out) const = 0;

 protected:
  const int from_rate_, to_rate_;
  const Filter filter_;
};

// soxr's HQ filter, as Python has measured it.
class SoxrResampler final : public ClipResampler {
 public:
  // `start` has a row for each of a clip's first samples: what it adds to the first results.
  SoxrResampler(int from_rate, int to_rate, BlockShape input, BlockShape output,
                const std::vector<float>& gains, std::vector<std::vector<float>> start);

  int64_t converted_samples(int64_t clip_samples) const override;
  SampleSpan input_of(SampleSpan wanted) const override { return blocks_.input_of(wanted); }
  void run(ClipSpan in, SampleSpan wanted, float* out) const override;

 private:
  Resampler blocks_;
  std::vector<std::vector<float>> start_;
};

// torchaudio's default: a sinc with six zero crossings on each side, under a Hann window. It is
// so short that a direct sum is faster than a transform.
class SincResampler final : public ClipResampler {
 public:
  SincResampler(int from_rate, int to_rate);
  // Any other of its filters. `kernel` has a row for each result of a period, with the weights of
  // the inputs from -width to in_period + width. Those over `width` from the result are left out.
  SincResampler(int in_period, int out_period, int width, const float* kernel);

  int64_t converted_samples(int64_t clip_samples) const override;
  SampleSpan input_of(SampleSpan wanted) const override;
  void run(ClipSpan in, SampleSpan wanted, float* out) const override;

 private:
  // `weight_of(phase, input)` counts both from a period's start. `reach` is in input samples.
  template <typename WeightOf>
  void fill_table(double reach, WeightOf weight_of);
  double time_of(int64_t phase) const;
  int64_t first_input_of(int64_t result) const;

  int in_period_, out_period_;
  // The table covers whole periods, and so many that its results fill the kernel's groups.
  int64_t table_inputs_, taps_;
  std::vector<int64_t> first_inputs_;
  std::vector<float> weights_;
};

}  // namespace fastio
