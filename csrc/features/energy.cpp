#include "features/energy.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace fastio {
namespace {

// By Parseval's theorem, with the two bins that a one-sided spectrum holds in full.
float spectrum_norm(const float* frame, const float* window, int64_t length, double n_fft) {
  constexpr int kSums = 16;  // Independent, so that they fill the lanes.
  float sums[kSums] = {}, squares[kSums] = {};
  const auto add = [&](int64_t first, int count) {
    for (int j = 0; j < count; ++j) {
      const float weighted = frame[first + j] * window[first + j];
      sums[j] += weighted, squares[j] += weighted * weighted;
    }
  };
  int64_t i = 0;
  for (; i + kSums <= length; i += kSums) add(i, kSums);
  add(i, length - i);
  double energy = 0, lowest = 0, highest = 0;
  for (int j = 0; j < kSums; ++j) {
    energy += squares[j], lowest += sums[j], highest += j % 2 ? -sums[j] : sums[j];
  }
  return std::sqrt((n_fft * energy + lowest * lowest + highest * highest) / 2);
}

}  // namespace

void frame_energies(const float* clip, int64_t samples, const float* window, int64_t window_length,
                    const double* settings, int64_t, float* out, int64_t frames) {
  const int64_t hop = settings[0], left_pad = settings[1], repeats_end = settings[2];
  const int64_t fixed_length = settings[4], zeros = settings[5], multiple = settings[6];
  const int64_t padded =
      std::max(fixed_length, (samples + 2 * zeros + multiple - 1) / multiple * multiple);
  const int64_t period = std::max<int64_t>(2 * (padded - 1 + repeats_end), 1);
  const auto sample_at = [&](int64_t index) {
    if (repeats_end >= 0) {
      index = (index % period + period) % period;
      index = std::min(index, period - repeats_end - index);
    }
    index -= zeros;
    return index >= 0 && index < samples ? clip[index] : 0;
  };
  std::vector<float> edge(window_length);
  for (int64_t frame = 0; frame < frames; ++frame) {
    const int64_t start = frame * hop - left_pad;
    const bool is_inside = start >= zeros && start - zeros + window_length <= samples;
    for (int64_t i = 0; !is_inside && i < window_length; ++i) edge[i] = sample_at(start + i);
    const float* const values = is_inside ? clip + (start - zeros) : edge.data();
    out[frame] = spectrum_norm(values, window, window_length, settings[3]);
  }
}

}  // namespace fastio
