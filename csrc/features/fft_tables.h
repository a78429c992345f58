// Chooses the passes of a transform and computes their tables.
#pragma once

#include <vector>

#include "features/plan.h"

namespace fastio {

class FftTables {
 public:
  explicit FftTables(int n_fft);
  FftTables(const FftTables&) = delete;

  // Points into this object.
  FftPlan plan() const;

 private:
  int slot_of(int bin) const;

  int points_;
  std::vector<std::vector<Twiddle>> twiddles_;
  std::vector<FftPass> passes_;
  std::vector<BinPair> pairs_;
  std::vector<int> group_ends_;
};

}  // namespace fastio
