// The passes of a transform over real values, from the windowed frames to complex blocks.
#pragma once

#include "features/framing.h"
#include "features/real_butterflies.h"

namespace fastio {
namespace {

// The input of the first pass.
template <typename Real>
struct WindowedFrames {
  const float* samples;
  const Tap<Real>* taps;
  RowFeed feed;
  bool holds_doubles;  // `samples` then has one WideVec in the place of each Vec.

  FASTIO_INLINE void start_column() { feed.step(feed.hop_length); }
  FASTIO_INLINE Lanes<Real> read(int64_t column, int q, int radix, int64_t) const {
    const Tap<Real>& tap = taps[column * radix + q];
    if constexpr (std::is_same_v<Real, float>) {
      return load(samples + tap.offset) * tap.weight;
    } else {
      if (holds_doubles) {
        WideVec wide;
        __builtin_memcpy(&wide, samples + tap.offset, sizeof wide);
        return wide * tap.weight;
      }
      HalfVec narrow;
      __builtin_memcpy(&narrow, samples + tap.offset, sizeof narrow);
      return __builtin_convertvector(narrow, WideVec) * tap.weight;
    }
  }
};

// The same for a FixedShape, whose columns divide its hop, so that offsets are constants.
template <int WindowLength, int Hop>
struct FixedFrames : WindowedFrames<float> {
  FASTIO_INLINE void start_column() { feed.step(Hop); }
  FASTIO_INLINE Vec read(int64_t column, int q, int radix, int64_t columns) const {
    const int64_t sample = q * columns;
    if (sample >= WindowLength) return Vec{};
    const float* const row = samples + (column + sample % Hop) * 2 * kLanes;
    return load_shifted(row, sample / Hop) * taps[column * radix + q].weight;
  }
};

// The input of the later real passes.
template <typename Real>
struct RealRemainder {
  const Lanes<Real>* values;

  FASTIO_INLINE void start_column() {}
  FASTIO_INLINE Lanes<Real> read(int64_t column, int q, int, int64_t columns) const {
    return values[column + q * columns];
  }
};

// In the passes, a fixed size other than 0 turns addresses into constant offsets, for which there
// would otherwise be too few registers.
template <typename Real, int Radix, int FixedColumns, typename Input>
FASTIO_NOINLINE void even_real_pass(const RealPass<Real>& pass, const Input& source,
                                    Complex<Real>* blocks) {
  Input input = source;  // A copy, which the stores below cannot alias.
  const int64_t columns = FixedColumns ? FixedColumns : pass.columns, step = columns + 1;
  Lanes<Real>* const firsts = &blocks->re;
  // The middle bins' remainder is real too. Its second half becomes the imaginary part of its
  // first.
  Lanes<Real>* const middles = &blocks[Radix / 2 * step].re;
  for (int64_t column = 0; column < columns; ++column) {
    input.start_column();
    if (FixedColumns && kLanes == 16) {
      // The blocks outgrow the L1 cache, and a store that misses it holds up those after it. With
      // narrower vectors, the prefetches cost more than they save.
      FASTIO_UNROLL
      for (int k = 1; k < Radix / 2; ++k) {
        const Complex<Real>* const ahead = blocks + k * step + column + 2;
        __builtin_prefetch(&ahead->re, 0, kIntoL1);
        __builtin_prefetch(&ahead->im, 0, kIntoL1);
      }
    }
    real_transform<Real, Radix>(
        [&](int q) FASTIO_INLINE_LAMBDA { return input.read(column, q, Radix, columns); },
        [&](int k, Complex<Real> x) FASTIO_INLINE_LAMBDA { blocks[k * step + column] = x; },
        [&](Lanes<Real> first, Lanes<Real> middle) FASTIO_INLINE_LAMBDA {
          firsts[column] = first;
          middles[2 * column - (2 * column < columns ? 0 : columns - 1)] = middle;
        });
  }
  if (columns == 1) firsts[1] = middles[1] = Lanes<Real>{};
}

// Any odd radix, in quadratic time. `spare` holds `radix` values.
template <typename Real, typename Input>
void odd_real_pass(const RealPass<Real>& pass, Input input, Complex<Real>* blocks,
                   Complex<Real>* spare) {
  const int radix = pass.radix, half = radix / 2;
  const int64_t columns = pass.columns;
  for (int64_t column = 0; column < columns; ++column) {
    input.start_column();
    const Lanes<Real> first = input.read(column, 0, radix, columns);
    Lanes<Real> total = first;
    for (int q = 1; q <= half; ++q) {
      const Lanes<Real> low = input.read(column, q, radix, columns);
      const Lanes<Real> high = input.read(column, radix - q, radix, columns);
      spare[q - 1] = {low + high, low - high};
      total += low + high;
    }
    (&blocks->re)[column] = total;
    for (int k = 1; k <= half; ++k) {
      Complex<Real> bin = {first, Lanes<Real>{}};
      for (int q = 0, turn = k; q < half; ++q, turn += turn + k < radix ? k : k - radix) {
        bin.re += spare[q].re * pass.roots[turn].re;
        bin.im += spare[q].im * pass.roots[turn].im;
      }
      blocks[k * (columns + 1) + column] = bin;
    }
  }
}

template <typename Real, typename Input>
void real_pass(const RealPass<Real>& pass, Input input, Complex<Real>* slots,
               Complex<Real>* spare) {
  Complex<Real>* const blocks = slots + pass.first_slot;
  // clang-format off
  switch (pass.radix) {
    case 2: return even_real_pass<Real, 2, 0>(pass, input, blocks);
    case 4: return even_real_pass<Real, 4, 0>(pass, input, blocks);
    case 8: return even_real_pass<Real, 8, 0>(pass, input, blocks);
    case 10: return even_real_pass<Real, 10, 0>(pass, input, blocks);
    case 16: return even_real_pass<Real, 16, 0>(pass, input, blocks);
    default: return odd_real_pass(pass, input, blocks, spare);
  }
  // clang-format on
}

template <typename Real>
void first_pass(const FftPlan<Real>& plan, const WindowedFrames<Real>& frames, Complex<Real>* slots,
                Complex<Real>* spare) {
  const RealPass<Real>& pass = plan.real_passes[0];
  if constexpr (std::is_same_v<Real, float>) {
    switch (plan.shape) {
      case FixedShape::k400Hop160:
        return even_real_pass<float, 10, 40>(pass, FixedFrames<400, 160>{frames}, slots);
      case FixedShape::k512Window400Hop160:
        return even_real_pass<float, 16, 32>(pass, FixedFrames<400, 160>{frames}, slots);
      case FixedShape::k1024Hop256:
        return even_real_pass<float, 16, 64>(pass, FixedFrames<1024, 256>{frames}, slots);
      case FixedShape::kNone:
        break;
    }
  }
  real_pass(pass, frames, slots, spare);
}

}  // namespace
}  // namespace fastio
