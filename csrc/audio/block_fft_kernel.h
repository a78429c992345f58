// The passes of BlockFft, compiled once per instruction set.
#pragma once

#include "audio/block_fft.h"
#include "features/butterflies.h"

namespace fastio {
namespace {

constexpr int kCachedPoints = (28 << 10) / sizeof(Complex<float>);

FASTIO_INLINE void butterfly(Complex<float> (&x)[7]) {
  constexpr float kCos[] = {1, 0.62348980186f, -0.22252093396f, -0.90096886790f};
  constexpr float kSin[] = {0, 0.78183148247f, 0.97492791218f, 0.43388373912f};
  const Complex<float> first = x[0], sums[] = {x[1] + x[6], x[2] + x[5], x[3] + x[4]};
  const Complex<float> differences[] = {x[1] - x[6], x[2] - x[5], x[3] - x[4]};
  x[0] = first + sums[0] + sums[1] + sums[2];
#pragma GCC unroll 3
  for (int k = 1; k <= 3; ++k) {
    Complex<float> cosines = first + sums[0] * kCos[k], sines = differences[0] * kSin[k];
#pragma GCC unroll 2
    for (int q = 2; q <= 3; ++q) {
      const int turn = k * q % 7;
      cosines = cosines + sums[q - 1] * kCos[turn <= 3 ? turn : 7 - turn];
      sines = sines + differences[q - 1] * (turn <= 3 ? kSin[turn] : -kSin[7 - turn]);
    }
    x[k] = minus_i(cosines, sines);
    x[7 - k] = plus_i(cosines, sines);
  }
}

// One pass over each of the transforms of `size` points that make up `count` points.
template <int kRadix>
void run_pass(Complex<float>* points, int count, int size, const Twiddle<float>* twiddles) {
  const int64_t stride = size / kRadix;
  const auto step = [&](Complex<float>* at, auto twiddle) __attribute__((always_inline)) {
    fastio::transform<float, kRadix>([&](int q) FASTIO_INLINE_LAMBDA { return at[q * stride]; },
                                     [&](int q, Complex<float> value) FASTIO_INLINE_LAMBDA {
                                       at[q * stride] = q ? twiddle(value, q) : value;
                                     });
  };
  for (Complex<float>* group = points; group < points + count; group += size) {
    step(group, [](Complex<float> value, int) { return value; });
    for (int64_t point = 1; point < stride; ++point) {
      const Twiddle<float>* row = twiddles + point * (kRadix - 1);
      step(group + point, [row](Complex<float> value, int q) { return value * row[q - 1]; });
    }
  }
}

// The same for any odd radix. Only changes of speed, such as 11 : 10, need one over 7.
void run_odd_pass(int radix, Complex<float>* points, int count, int size,
                  const Twiddle<float>* twiddles) {
  const int64_t stride = size / radix;
  const int half = radix / 2;
  const Twiddle<float>* const roots = twiddles + stride * (radix - 1);
  for (Complex<float>* group = points; group < points + count; group += size) {
    for (int64_t point = 0; point < stride; ++point) {
      Complex<float>* const at = group + point;
      const Twiddle<float>* const row = twiddles + point * (radix - 1);
      Complex<float> sums[kLargestRadix / 2], differences[kLargestRadix / 2];
      const Complex<float> first = at[0];
      Complex<float> total = first;
      for (int q = 0; q < half; ++q) {
        const Complex<float> low = at[(q + 1) * stride], high = at[(radix - 1 - q) * stride];
        sums[q] = low + high, differences[q] = low - high;
        total = total + sums[q];
      }
      at[0] = total;
      for (int k = 1; k <= half; ++k) {
        Complex<float> cosines = first, sines = {Vec{}, Vec{}};
        for (int q = 0, turn = k; q < half; ++q, turn += turn + k < radix ? k : k - radix) {
          cosines = cosines + sums[q] * roots[turn].re;
          sines = sines + differences[q] * roots[turn].im;
        }
        at[k * stride] = plus_i(cosines, sines) * row[k - 1];
        at[(radix - k) * stride] = minus_i(cosines, sines) * row[radix - k - 1];
      }
    }
  }
}

// From natural to digit-reversed order. Depth first, until a part fits in the L1 cache.
void transform(const BlockFftPlan& plan, Complex<float>* points, int count, int pass = 0) {
  constexpr decltype(&run_pass<2>) kPasses[] = {nullptr,     nullptr,     run_pass<2>,
                                                run_pass<3>, run_pass<4>, run_pass<5>,
                                                nullptr,     run_pass<7>, run_pass<8>};
  for (int size = count; size > 1; ++pass) {
    const int radix = plan.radices[pass];
    if (radix <= 8) {
      kPasses[radix](points, count, size, plan.twiddles[pass]);
    } else {
      run_odd_pass(radix, points, count, size, plan.twiddles[pass]);
    }
    size /= radix;
    if (count > kCachedPoints) {
      for (int part = 0; part < count; part += size) transform(plan, points + part, size, pass + 1);
      return;
    }
  }
}

}  // namespace
}  // namespace fastio
