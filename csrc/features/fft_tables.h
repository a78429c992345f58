// Chooses the passes of a transform and computes their tables.
#pragma once

#include <vector>

#include "features/plan.h"

namespace fastio {

template <typename Real>
class FftTables {
 public:
  FftTables(int n_fft, const double* window, int window_length);
  FftTables(const FftTables&) = delete;

  // Points into this object.
  FftPlan<Real> plan() const;

 private:
  int slot_of(int bin) const;

  int points_;
  std::vector<Real> half_window_;
  std::vector<std::vector<Twiddle<Real>>> twiddles_;
  std::vector<FftPass<Real>> passes_;
  std::vector<BinPair<Real>> pairs_;
  std::vector<int> group_ends_;
};

}  // namespace fastio
