// Converts whole clips between two rates, with librosa's length and soxr's edges.
#pragma once

#include "audio/resampler.h"

namespace fastio {

int64_t resampled_length(int64_t samples, int from_rate, int to_rate);

class ClipResampler {
 public:
  // `start` has a row for each of a clip's first samples: what it adds to the first results.
  ClipResampler(int from_rate, int to_rate, BlockShape input, BlockShape output,
                const std::vector<float>& gains, std::vector<std::vector<float>> start);

  bool converts(int from_rate, int to_rate) const {
    return from_rate == from_rate_ && to_rate == to_rate_;
  }
  int64_t converted_samples(int64_t in_samples) const;
  // Writes converted_samples(in_samples) samples. Thread-safe.
  void run(const float* in, int64_t in_samples, float* out) const;

 private:
  int from_rate_, to_rate_;
  Resampler blocks_;
  std::vector<std::vector<float>> start_;
};

}  // namespace fastio
