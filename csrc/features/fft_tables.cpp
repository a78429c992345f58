#include "features/fft_tables.h"

#include <cmath>

namespace fastio {
namespace {

template <typename Real>
Twiddle<Real> root_of_unity(int64_t numerator, int64_t denominator) {
  const double angle = -2 * M_PI * static_cast<double>(numerator) / denominator;
  return {static_cast<Real>(std::cos(angle)), static_cast<Real>(std::sin(angle))};
}

// Eights come last, where they need the fewest twiddles. The first pass has no general odd form, so
// it is a plain copy (radix 1) if no small radix divides the size.
std::vector<int> choose_radices(int points) {
  std::vector<int> radices;
  const auto take = [&](int radix) {
    radices.push_back(radix);
    points /= radix;
  };
  for (const int radix : {5, 3}) {
    while (points % radix == 0) take(radix);
  }
  int twos = __builtin_ctz(points);
  for (; twos % 3 != 0 && twos >= 2; twos -= 2) take(4);
  if (twos == 1) take(2);
  while (points % 8 == 0) take(8);
  if (radices.empty()) take(1);
  for (int radix = 7; points > 1; radix += 2) {
    while (points % radix == 0) take(radix);
  }
  return radices;
}

}  // namespace

template <typename Real>
FftTables<Real>::FftTables(int n_fft, const double* window, int window_length)
    : points_(n_fft / 2), half_window_(n_fft + 4) {
  for (int i = 0; i < window_length; ++i) half_window_[i] = static_cast<Real>(window[i] / 2);
  int length = points_;
  for (const int radix : choose_radices(points_)) {
    const int stride = length / radix;
    std::vector<Twiddle<Real>>& table = twiddles_.emplace_back();
    for (int q = 0; q < radix; ++q) table.push_back(root_of_unity<Real>(q, radix));
    for (int point = 0; point < stride; ++point) {
      for (int q = 1; q < radix; ++q)
        table.push_back(root_of_unity<Real>(int64_t{point} * q, length));
    }
    passes_.push_back({radix, stride, table.data() + radix, table.data()});
    length = stride;
  }
  const int blocks = passes_[0].radix;
  for (int block = 0; 2 * block <= blocks; ++block) {
    const bool is_own_mirror = block == 0 || 2 * block == blocks;
    const int last_bin = is_own_mirror ? points_ / 2 : points_ - 1;
    for (int bin = block; bin <= last_bin; bin += blocks) {
      const int mirror = (points_ - bin) % points_;
      pairs_.push_back({slot_of(bin), slot_of(mirror), bin, root_of_unity<Real>(bin, n_fft)});
    }
    group_ends_.push_back(static_cast<int>(pairs_.size()));
  }
}

// The passes leave their output in digit-reversed order.
template <typename Real>
int FftTables<Real>::slot_of(int bin) const {
  int slot = bin % passes_[0].radix;  // one spare slot for each earlier block
  for (const FftPass<Real>& pass : passes_) {
    slot += bin % pass.radix * pass.stride;
    bin /= pass.radix;
  }
  return slot;
}

template <typename Real>
FftPlan<Real> FftTables<Real>::plan() const {
  return {points_,           half_window_.data(),   static_cast<int>(passes_.size()),
          passes_.data(),    passes_[0].stride + 1, pairs_.data(),
          group_ends_.data()};
}

template class FftTables<float>;
template class FftTables<double>;

}  // namespace fastio
