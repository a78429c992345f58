// Sample rate conversion by overlap-save: a transform of one size, a filter, and an inverse
// transform of another size. Each SIMD lane carries two blocks, as real and imaginary parts.
#pragma once

#include <cstdint>
#include <vector>

#include "audio/block_fft.h"

namespace fastio {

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

struct ResampleKernel {
  int blocks;  // converted by one call
  // `in` starts a margin early. `work` is aligned, with a float per block and point of each side.
  void (*run)(const ResamplePlan& plan, const float* in, float* out, void* work);
};

extern const ResampleKernel kBaselineResampleKernel, kAvx2ResampleKernel;

class Resampler {
 public:
  // The sizes are multiples of 4 that suit BlockFft, and the shapes are in the ratio of
  // the rates. `gains` is the filter at each frequency of the transforms, from 0 to the lower
  // rate's half; its impulse response must end within the margins.
  Resampler(BlockShape input, BlockShape output, const std::vector<float>& gains);
  Resampler(const Resampler&) = delete;

  // The signal is silent outside `in`. Thread-safe.
  void run(const float* in, int64_t in_samples, float* out, int64_t out_samples) const;

 private:
  BlockFft forward_, inverse_;
  std::vector<ResamplePlan::Bin> bins_;
  std::vector<int> output_slots_;
  ResamplePlan plan_;
};

}  // namespace fastio
