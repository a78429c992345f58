// Convolution with a long response, by overlap-save.
//
// A clip is only a few blocks long, too few to fill the lanes. So each block is spread over a quad
// of lanes, every fourth sample in one, and the transform's last pass goes across the quad. A quad
// carries two blocks, as real and imaginary parts.
#pragma once

#include <cstdint>
#include <vector>

#include "audio/block_fft.h"

namespace fastio {

// What the kernels see. Tables have, for each four slots, quads of real and of imaginary parts.
struct ConvolvePlan {
  BlockFftPlan fft;       // of a quarter of a block
  const float* twiddles;  // of the last pass: three pairs of quads
};

struct ConvolveKernel {
  int blocks;  // taken by one call
  // `work` is aligned, with a float per block and point. Blocks start `hop` apart.
  void (*analyse)(const ConvolvePlan&, const float* in, int64_t hop, float* spectrum, void* work);
  // Writes the last `hop` samples of each block.
  void (*run)(const ConvolvePlan&, const float* spectrum, const float* in, int64_t hop, float* out,
              void* work);
};

extern const ConvolveKernel kBaselineConvolveKernel, kAvx2ConvolveKernel;

class Convolver {
 public:
  Convolver(const float* response, int64_t taps);

  // Writes `count` samples of the convolution, from sample `delay` on. Thread-safe.
  void run(const float* in, int64_t count, int64_t delay, float* out) const;
  size_t size_bytes() const { return spectrum_.size() * sizeof(float); }

 private:
  const ConvolvePlan& plan_;
  int64_t points_, margin_;
  std::vector<float> spectrum_;
};

}  // namespace fastio
