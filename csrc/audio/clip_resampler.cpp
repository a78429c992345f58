#include "audio/clip_resampler.h"

#include <algorithm>
#include <cmath>

namespace fastio {

int64_t resampled_length(int64_t samples, int from_rate, int to_rate) {
  return std::ceil(samples * (static_cast<double>(to_rate) / from_rate));
}

ClipResampler::ClipResampler(int from_rate, int to_rate, BlockShape input, BlockShape output,
                             const std::vector<float>& gains, std::vector<std::vector<float>> start)
    : from_rate_(from_rate),
      to_rate_(to_rate),
      blocks_(input, output, gains),
      start_(std::move(start)) {}

int64_t ClipResampler::converted_samples(int64_t in_samples) const {
  return resampled_length(in_samples, from_rate_, to_rate_);
}

void ClipResampler::run(const float* in, int64_t in_samples, float* out) const {
  const int64_t out_samples = converted_samples(in_samples);
  blocks_.run(in, in_samples, out, out_samples);
  for (int64_t i = 0; i < std::min<int64_t>(start_.size(), in_samples); ++i) {
    const int64_t reach = std::min<int64_t>(start_[i].size(), out_samples);
    for (int64_t j = 0; j < reach; ++j) out[j] += in[i] * start_[i][j];
  }
  // soxr rounds the length to the nearest, and librosa fills up with silence.
  const int64_t filled = in_samples / (static_cast<double>(from_rate_) / to_rate_) + 0.5;
  std::fill(out + std::min(filled, out_samples), out + out_samples, 0.0f);
}

}  // namespace fastio
