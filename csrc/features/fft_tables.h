// Chooses the passes of a transform and computes their tables.
#pragma once

#include <deque>
#include <vector>

#include "features/plan.h"

namespace fastio {

bool prepares_frames(const SpectrumSettings& settings);

template <typename Real>
class FftTables {
 public:
  FftTables(const SpectrumSettings& settings, const double* window);
  FftTables(const FftTables&) = delete;

  // Points into this object.
  FftPlan<Real> plan() const;
  const SampleRows& rows() const { return rows_; }

 private:
  // A complex remainder. Its bins are `first_bin` and those n_fft / `points` apart from it.
  struct Block {
    int first_slot, points, first_bin;
  };

  std::vector<Block> add_real_passes();
  void add_complex_passes(std::vector<Block> blocks);
  std::vector<Block> add_complex_pass(const std::vector<Block>& blocks);
  void plan_rows(const SpectrumSettings& settings);
  void add_taps(const SpectrumSettings& settings, const double* window);
  const Twiddle<Real>* add_roots(int radix);

  FixedShape shape_;
  int n_fft_;
  SampleRows rows_ = {};
  int slot_count_ = 0, largest_radix_ = 0;
  std::vector<Tap<Real>> taps_[kVectorWidths];
  std::vector<RealPass<Real>> real_passes_;
  std::vector<ComplexPass<Real>> complex_passes_;
  std::deque<std::vector<Twiddle<Real>>> twiddles_;
  std::deque<std::vector<int>> indices_;
};

}  // namespace fastio
