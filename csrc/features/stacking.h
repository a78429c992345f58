// Joins neighbouring frames into wider ones, at a lower rate.
#pragma once

#include <algorithm>
#include <cstdint>

#include "features/plan.h"

namespace fastio {

// What becomes of a stack that reaches beyond the clip's frames.
enum class StackEdges { kDrop, kZero, kRepeat };

struct Stacking {
  int frames = 1, stride = 1;
  StackEdges edges = StackEdges::kDrop;

  bool is_on() const { return frames > 1 || stride > 1; }
  int fewest_frames() const { return edges == StackEdges::kRepeat ? 1 : frames; }
  // Those that hold no zeros.
  int64_t whole_count(int64_t count) const { return (count - fewest_frames()) / stride + 1; }
  int64_t stack_count(int64_t count) const {
    return edges == StackEdges::kDrop ? whole_count(count) : (count + stride - 1) / stride;
  }
};

struct StackedOutput {
  int bins;                 // before stacking
  const float* statistics;  // [2][bins * frames]: means and inverse deviations
  bool time_major;
  float pad_value;
};

// `from` is [count][bins]. Writes the whole row, with its padding.
inline void write_stacks(const Stacking& stacking, const StackedOutput& head, const float* from,
                         int64_t count, HeadOutput output) {
  const int64_t bins = head.bins, wide = bins * stacking.frames;
  const int64_t stacks = stacking.stack_count(count), width = output.width;
  const int before = stacking.edges == StackEdges::kRepeat ? (stacking.frames - 1) / 2 : 0;
  for (int64_t stack = 0; stack < stacks; ++stack) {
    for (int part = 0; part < stacking.frames; ++part) {
      const int64_t frame = stack * stacking.stride + part - before, first_bin = part * bins;
      const float gain = frame < count || stacking.edges == StackEdges::kRepeat;
      const float* __restrict values = from + std::clamp<int64_t>(frame, 0, count - 1) * bins;
      const float* __restrict means = head.statistics + first_bin;
      const float* __restrict factors = means + wide;
      const auto value = [&](int64_t bin) {
        return (values[bin] * gain - means[bin]) * factors[bin];
      };
      if (head.time_major) {
        float* __restrict to = output.values + stack * wide + first_bin;
        for (int64_t bin = 0; bin < bins; ++bin) to[bin] = value(bin);
      } else {
        float* __restrict to = output.values + first_bin * width + stack;
        for (int64_t bin = 0; bin < bins; ++bin) to[bin * width] = value(bin);
      }
    }
  }
  const int64_t lines = head.time_major ? 1 : wide, unit = head.time_major ? wide : 1;
  for (int64_t line = 0; line < lines; ++line) {
    float* const row = output.values + line * width;
    std::fill(row + stacks * unit, row + width * unit, head.pad_value);
  }
}

}  // namespace fastio
