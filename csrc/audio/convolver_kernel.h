// The convolver's kernel, compiled once per instruction set.
#pragma once

#include "audio/block_fft_kernel.h"
#include "audio/convolver.h"

namespace fastio {
namespace {

using Points = Complex<float>;

// By a quad of real parts and a quad of imaginary parts, alike for every quad of lanes.
FASTIO_INLINE Points times_quads(Points x, const float* factors) {
  const Vec re = load_quads(factors, 0), im = load_quads(factors + 4, 0);
  return {x.re * re - x.im * im, x.re * im + x.im * re};
}

FASTIO_INLINE void transpose(const Points* from, Points* to) {
  Vec re[4], im[4];
  FASTIO_UNROLL
  for (int i = 0; i < 4; ++i) re[i] = from[i].re, im[i] = from[i].im;
  transpose_quads(re);
  transpose_quads(im);
  FASTIO_UNROLL
  for (int i = 0; i < 4; ++i) to[i] = {re[i], im[i]};
}

FASTIO_INLINE void apply_twiddles(Points (&x)[4], const float* twiddles) {
  FASTIO_UNROLL
  for (int i = 1; i < 4; ++i) x[i] = times_quads(x[i], twiddles + 8 * (i - 1));
}

// run_pass with its two steps in the other order.
template <int kRadix>
void run_pass_backwards(Points* points, int count, int size, const Twiddle<float>* twiddles) {
  const int64_t stride = size / kRadix;
  for (Points* group = points; group < points + count; group += size) {
    for (int64_t point = 0; point < stride; ++point) {
      const Twiddle<float>* const row = twiddles + point * (kRadix - 1);
      Points x[kRadix];
      FASTIO_UNROLL
      for (int q = 0; q < kRadix; ++q) x[q] = group[point + q * stride];
      if (point) {
        FASTIO_UNROLL
        for (int q = 1; q < kRadix; ++q) x[q] = x[q] * row[q - 1];
      }
      butterfly(x);
      FASTIO_UNROLL
      for (int q = 0; q < kRadix; ++q) group[point + q * stride] = x[q];
    }
  }
}

// The same transform from digit-reversed to natural order, for each `size` of `count` points.
void transform_backwards(const BlockFftPlan& plan, Points* points, int count, int size, int pass) {
  const int radix = plan.radices[pass];
  if (size > radix) transform_backwards(plan, points, count, size / radix, pass + 1);
  (radix == 4 ? run_pass_backwards<4> : run_pass_backwards<2>)(points, count, size,
                                                               plan.twiddles[pass]);
}

// Transforms, multiplies and transforms back, depth first, so that each part is in the L1 cache
// for all three. With real and imaginary parts exchanged, a transform is its own inverse.
void filter(const ConvolvePlan& plan, const float* spectrum, Points* points, int64_t first,
            int count, int pass) {
  Points* const part = points + first;
  if (count > kCachedPoints) {
    run_pass<4>(part, count, count, plan.fft.twiddles[pass]);
    for (int at = 0; at < count; at += count / 4) {
      filter(plan, spectrum, points, first + at, count / 4, pass + 1);
    }
    return run_pass_backwards<4>(part, count, count, plan.fft.twiddles[pass]);
  }
  transform(plan.fft, part, count, pass);
  for (int64_t slot = first; slot < first + count; slot += 4) {
    Points x[4];
    transpose(points + slot, x);
    apply_twiddles(x, plan.twiddles + 6 * slot);
    butterfly(x);
    FASTIO_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Points product = times_quads(x[i], spectrum + 8 * (slot + i));
      x[i] = {product.im, product.re};
    }
    butterfly(x);
    apply_twiddles(x, plan.twiddles + 6 * slot);
    transpose(x, points + slot);
  }
  transform_backwards(plan.fft, part, count, count, pass);
}

Points* load_blocks(const ConvolvePlan& plan, const float* in, int64_t hop, void* work) {
  Points* const points = static_cast<Points*>(work);
  for (int64_t i = 0; i < plan.fft.points; ++i) {
    points[i] = {load_quads(in + 4 * i, 2 * hop), load_quads(in + hop + 4 * i, 2 * hop)};
  }
  return points;
}

void analyse(const ConvolvePlan& plan, const float* in, int64_t hop, float* spectrum, void* work) {
  Points* const points = load_blocks(plan, in, hop, work);
  transform(plan.fft, points, plan.fft.points);
  for (int64_t slot = 0; slot < plan.fft.points; slot += 4) {
    Points x[4];
    transpose(points + slot, x);
    apply_twiddles(x, plan.twiddles + 6 * slot);
    butterfly(x);
    for (int i = 0; i < 4; ++i) {
      __builtin_memcpy(spectrum + 8 * (slot + i), &x[i].re, 4 * sizeof(float));
      __builtin_memcpy(spectrum + 8 * (slot + i) + 4, &x[i].im, 4 * sizeof(float));
    }
  }
}

void convolve(const ConvolvePlan& plan, const float* spectrum, const float* in, int64_t hop,
              float* out, void* work) {
  Points* const points = load_blocks(plan, in, hop, work);
  filter(plan, spectrum, points, 0, plan.fft.points, 0);
  const Points* const valid = points + plan.fft.points - hop / 4;
  for (int64_t i = 0; i < hop / 4; ++i) {
    store_quads(valid[i].im, out + 4 * i, 2 * hop);
    store_quads(valid[i].re, out + hop + 4 * i, 2 * hop);
  }
}

constexpr ConvolveKernel kThisLevel{kLanes / 2, analyse, convolve};

}  // namespace
}  // namespace fastio
