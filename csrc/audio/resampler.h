// Sample rate conversion by overlap-save: a transform of one size, a filter, and an inverse
// transform of another size. Each SIMD lane carries two blocks, as real and imaginary parts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "audio/block_fft.h"
#include "audio/reader.h"

namespace fastio {

// The samples of a span of a clip.
struct ClipSpan {
  const float* samples;
  SampleSpan span;
  int64_t clip_samples;
};

// One side of the conversion, in its own samples. A block yields all but its two margins.
struct BlockShape {
  int points;
  int margin;
};

// What the kernels see. Plain data, so that they instantiate no library templates.
struct ResamplePlan {
  struct Side {
    BlockShape shape;
    BlockFftPlan fft;
  };
  struct Bin {
    int input_slot;
    float gain;
  };

  Side input, output;
  const Bin* bins;          // the inverse transform's input
  const int* output_slots;  // where it leaves each sample
};

constexpr int kSincGroup = 8;

// Result i is the sum of `taps` weights times the inputs from first_inputs[i] - first_inputs[0] on.
// `taps` and `count` are multiples of kSincGroup.
struct TapRun {
  const int64_t* first_inputs;
  const float* weights;
  int64_t taps, count;
  int64_t repeats, in_step;  // Each repeat gives `count` more results, from inputs `in_step` later.
};
using SumTaps = void (*)(const TapRun&, const float* in, float* out);

struct ResampleKernel {
  int blocks;  // converted by one call
  // `in` starts a margin early. `work` is aligned, with a float per block and point of each side.
  void (*run)(const ResamplePlan& plan, const float* in, float* out, void* work);
  SumTaps sum_taps;
  SumTaps sum_equal_taps;  // where all rows of weights are equal
};

extern const ResampleKernel kBaselineResampleKernel, kAvx2ResampleKernel;

const ResampleKernel& resample_kernel();

// `out` is for the span `wanted`. Has `write` make a piece there, or in `spare` if it sticks out.
template <typename Write>
void write_within(SampleSpan piece, SampleSpan wanted, float* out, float* spare, Write write) {
  const int64_t first = std::max(piece.first, wanted.first);
  const int64_t count = std::min(piece.first + piece.count, wanted.first + wanted.count) - first;
  if (count == piece.count) return write(out + (first - wanted.first));
  write(spare);
  std::copy_n(spare + (first - piece.first), count, out + (first - wanted.first));
}

class Resampler {
 public:
  // The sizes are multiples of 4 that suit BlockFft, and the shapes are in the ratio of
  // the rates. `gains` is the filter at each frequency of the transforms, from 0 to the lower
  // rate's half; its impulse response must end within the margins.
  Resampler(BlockShape input, BlockShape output, const std::vector<float>& gains);
  Resampler(const Resampler&) = delete;

  // The input of the pairs of blocks that hold `wanted`.
  SampleSpan input_of(SampleSpan wanted) const;
  // The signal is silent outside `in`. Thread-safe.
  void run(ClipSpan in, SampleSpan wanted, float* out) const;

 private:
  BlockFft forward_, inverse_;
  std::vector<ResamplePlan::Bin> bins_;
  std::vector<int> output_slots_;
  ResamplePlan plan_;
};

}  // namespace fastio
