#include "audio/block_fft.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace fastio {

const float* with_silence_around(const float* in, int64_t count, int64_t first, int64_t span,
                                 float* edge) {
  const int64_t begin = std::clamp<int64_t>(first, 0, count);
  const int64_t end = std::clamp<int64_t>(first + span, begin, count);
  if (end - begin == span) return in + begin;
  float* const after_silence = std::fill_n(edge, std::clamp<int64_t>(-first, 0, span), 0.0f);
  std::fill(std::copy(in + begin, in + end, after_silence), edge + span, 0.0f);
  return edge;
}

Twiddle<float> root_of_unity(double numerator, int denominator) {
  const double angle = -2 * M_PI * numerator / denominator;
  return {float(std::cos(angle)), float(std::sin(angle))};
}

BlockFft::BlockFft(int points, int widest_even_radix) : points_(points) {
  if (points < 1) throw std::invalid_argument("a block needs at least one point");
  int size = points;
  for (int radix : {widest_even_radix, 4, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, kLargestRadix}) {
    for (; size % radix == 0; size /= radix) {
      radices_.push_back(radix);
      std::vector<Twiddle<float>>& pass = twiddles_.emplace_back();
      for (int point = 0; point < size / radix; ++point) {
        for (int q = 1; q < radix; ++q) pass.push_back(root_of_unity(point * q, size));
      }
      for (int turn = 0; turn < radix; ++turn) pass.push_back(root_of_unity(turn, radix));
    }
  }
  if (size != 1) throw std::invalid_argument("the block's size has a large prime factor");
  for (const auto& pass : twiddles_) twiddle_pointers_.push_back(pass.data());
}

int BlockFft::slot_of(int bin) const {
  int slot = 0;
  for (int radix : radices_) {
    slot = slot * radix + bin % radix;
    bin /= radix;
  }
  return slot;
}

}  // namespace fastio
