// A complex transform of many blocks at once, one in each SIMD lane. The resampler and the
// convolver share it; block_fft_kernel.h has the passes.
#pragma once

#include <cstdint>
#include <vector>

#include "features/plan.h"

namespace fastio {

constexpr int kLargestRadix = 31;

// What the kernels see. Plain data, so that they instantiate no library templates.
struct BlockFftPlan {
  int points;
  const int* radices;
  // For each pass: its twiddles, and then the roots of unity of its radix.
  const Twiddle<float>* const* twiddles;
};

class BlockFft {
 public:
  // `points` has no prime factor over kLargestRadix.
  // The convolver's kernel needs passes of 4 and 2 alone, and so a `widest_even_radix` of 4.
  explicit BlockFft(int points, int widest_even_radix = 8);
  BlockFft(const BlockFft&) = delete;

  BlockFftPlan plan() const { return {points_, radices_.data(), twiddle_pointers_.data()}; }
  // The passes work in place, which leaves the bins in digit-reversed order.
  int slot_of(int bin) const;

 private:
  int points_;
  std::vector<int> radices_;
  std::vector<std::vector<Twiddle<float>>> twiddles_;
  std::vector<const Twiddle<float>*> twiddle_pointers_;
};

// `span` samples from `first` on, of a signal that is silent outside `in`. They are put together in
// `edge` if they do not all lie inside.
const float* with_silence_around(const float* in, int64_t count, int64_t first, int64_t span,
                                 float* edge);

// exp(-2 pi i numerator / denominator)
Twiddle<float> root_of_unity(double numerator, int denominator);

}  // namespace fastio
