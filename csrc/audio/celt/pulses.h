// Turns codebook indices into spread vectors (RFC 6716, sections 4.3.4.2 and 4.3.4.3). Both are
// chains from bin to bin, so each SIMD lane takes a leaf, and all are of one size.
#pragma once

#include "audio/celt/frame.h"
#include "audio/celt/lanes.h"

namespace fastio::celt {
namespace {

FASTIO_INLINE Vec with_sign(IntVec magnitudes, IntVec is_negative) {
  return to_float((magnitudes ^ is_negative) - is_negative);
}

// A codebook lists the vectors whose first bin is not negative and then the others, each by the
// pulses that the first bin leaves. `positives` counts the former. It and `index` have kSignBias.
FASTIO_INLINE void expand(const Tables& tables, int bins, IntVec index, IntVec pulses,
                          IntVec positives, Vec* out) {
  const auto less = [](IntVec a, IntVec b) FASTIO_INLINE_LAMBDA {
    return (IntVec)((BitsVec)a - (BitsVec)b + kSignBias);
  };
  // The bound lags by a bin, so that the CPU knows each loop's length before it gets there.
  for (int most = largest_of(pulses); bins > 2; --bins) {
    const int next_most = largest_of(pulses);
    const IntVec is_positive = positives > index;
    index = is_positive ? index : less(index, positives);
    // Every lane sees the same row, so a sweep along it takes the place of three gathers.
    const int32_t *const row = tables.vectors_before[bins], *const next =
                                                                tables.vectors_before[bins - 1];
    IntVec passed = row[0] - IntVec{}, left = {};
    positives = next[1] - IntVec{};
    int k = 0;
    do {
      FASTIO_UNROLL
      for (int step = 0; step < 4; ++step) {
        const IntVec start = row[++k] - IntVec{}, is_beyond = start > index;
        left += is_beyond;
        passed = is_beyond ? passed : start;
        positives = is_beyond ? positives : next[k + 1] - IntVec{};
      }
    } while (k < most);
    left += k;
    *out++ = with_sign(pulses - left, ~is_positive);
    index = less(index, passed), pulses = left, most = next_most;
  }
  // With two bins to go, the counts are the odd numbers.
  index = (IntVec)((BitsVec)index - kSignBias);
  const IntVec is_negative = index > 2 * pulses;
  index -= is_negative & (2 * pulses + 1);
  const IntVec last = (index + 1) >> 1;
  out[0] = with_sign(pulses - last, is_negative);
  out[1] = with_sign(last, (index & 1) - 1);
}

// Turns each pair of bins `distance` apart, up the block and then down again.
FASTIO_INLINE void rotate(Vec* x, int bins, int distance, Vec cosine, Vec sine) {
  const auto turn = [&](int i) FASTIO_INLINE_LAMBDA {
    const Vec low = x[i], high = x[i + distance];
    x[i] = cosine * low - sine * high;
    x[i + distance] = cosine * high + sine * low;
  };
  for (int i = 0; i < bins - distance; ++i) turn(i);
  for (int i = bins - 2 * distance - 1; i >= 0; --i) turn(i);
}

// The same for neighbours, with the bin that is passed on kept in a register.
FASTIO_INLINE void rotate_neighbours(Vec* x, int bins, Vec cosine, Vec sine) {
  if (bins < 2) return;
  Vec carried = x[0];
  for (int i = 1; i < bins; ++i) {
    const Vec high = x[i];
    x[i - 1] = cosine * carried - sine * high;
    carried = sine * carried + cosine * high;
  }
  x[bins - 1] = carried;
  carried = x[bins - 2];
  for (int i = bins - 3; i >= 0; --i) {
    const Vec low = x[i];
    x[i + 1] = cosine * carried + sine * low;
    carried = cosine * low - sine * carried;
  }
  x[0] = carried;
}

// Spreads the lanes whose pulses are few over their bins.
FASTIO_INLINE void spread(Vec* x, int bins, int log_blocks, IntVec pulses, IntVec factors) {
  const IntVec is_spread = (2 * pulses < bins) & (factors > 0);
  if (largest_of(-is_spread) == 0) return;
  const Vec share = float(bins) / to_float(bins + factors * pulses);
  const Vec angle = 0.78539816340f * share * share, square = angle * angle;
  Vec cosine = splat(1), sine = splat(1);
  FASTIO_UNROLL
  for (int power = 8; power > 0; power -= 2) {
    cosine = 1 - cosine * (square * (1.0f / (power * (power - 1))));
    sine = 1 - sine * (square * (1.0f / (power * (power + 1))));
  }
  sine *= angle;
  const int blocks = 1 << log_blocks, block_bins = bins >> log_blocks;
  // The rounded root of a block's bins.
  int distance = 1;
  while ((distance * distance + distance) * blocks + blocks / 4 < bins) ++distance;
  for (Vec* block = x; block < x + bins; block += block_bins) {
    if (block_bins >= 8) {
      rotate(block, block_bins, distance, is_spread ? sine : splat(1),
             keep_where(is_spread, cosine));
    }
    rotate_neighbours(block, block_bins, is_spread ? cosine : splat(1),
                      keep_where(is_spread, sine));
  }
}

// `leaves` has one for each lane, all of one kind; some may be the same.
FASTIO_INLINE void decode_leaves(const Tables& tables, Leaf* const* leaves, float* shapes) {
  const int bins = leaves[0]->bins, log_blocks = leaves[0]->log_blocks;
  IntVec index, pulses, positives, factors;
  Vec gains;
  float* rows[kLanes];
  FASTIO_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    const Leaf& leaf = *leaves[lane];
    index[lane] = leaf.index + kSignBias, pulses[lane] = leaf.pulses;
    positives[lane] = tables.vectors_before[bins][leaf.pulses + 1];
    factors[lane] = kSpreadFactors[leaf.spread], gains[lane] = leaf.gain;
    rows[lane] = shapes + leaf.at;
  }
  Vec x[kMaxBandBins];
  expand(tables, bins, index, pulses, positives, x);

  Vec energy = {};
  IntVec filled = {};
  for (int block = 0, i = 0; block < 1 << log_blocks; ++block) {
    const Vec before = energy;
    for (const int end = i + (bins >> log_blocks); i < end; ++i) energy += x[i] * x[i];
    filled |= (energy > before) & (1 << block);
  }
  FASTIO_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) leaves[lane]->filled_blocks = filled[lane];
  gains /= square_root(energy);
  spread(x, bins, log_blocks, pulses, factors);

  if (bins < 4) {
    for (int i = 0; i < bins; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) rows[lane][i] = x[i][lane] * gains[lane];
    }
    return;
  }
  for (int i = 0; i < bins; i += 4) {
    const int at = smaller(i, bins - 4);
    Vec four[4] = {x[at] * gains, x[at + 1] * gains, x[at + 2] * gains, x[at + 3] * gains};
    store_columns(four, rows, at);
  }
}

// Writes every leaf that has pulses into `shapes`. `sorted` has room for them all, and for kLanes
// more of each kind.
FASTIO_NOINLINE void decode_pulses(const Tables& tables, Leaf* begin, Leaf* end, Leaf** sorted,
                                   float* shapes) {
  int counts[kLeafKinds] = {};
  for (const Leaf* leaf = begin; leaf < end; ++leaf) ++counts[leaf->kind];
  Leaf** next[kLeafKinds];
  for (int kind = 0, at = 0; kind < kLeafKinds; at += tiles_of(counts[kind++]) * kLanes) {
    next[kind] = sorted + at;
  }
  for (Leaf* leaf = begin; leaf < end; ++leaf) *next[leaf->kind]++ = leaf;
  for (int kind = 1; kind < kLeafKinds; ++kind) {
    for (int i = 0; (counts[kind] + i) % kLanes; ++i) next[kind][i] = next[kind][-1];
    for (Leaf** group = next[kind] - counts[kind]; group < next[kind]; group += kLanes) {
      decode_leaves(tables, group, shapes);
    }
  }
}

}  // namespace
}  // namespace fastio::celt
