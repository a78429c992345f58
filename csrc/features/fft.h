// Power spectra of a tile of real frames. plan.h describes the method.
#pragma once

#include "features/real_passes.h"

namespace fastio {
namespace {

template <typename Real>
FASTIO_INLINE auto twiddled_input(const Complex<Real>* from, int64_t stride,
                                  const Twiddle<Real>* twiddles) {
  return [=](int q)
             FASTIO_INLINE_LAMBDA { return q ? from[q * stride] * twiddles[q - 1] : from[0]; };
}

template <typename Real, int Radix, int FixedStride>
FASTIO_NOINLINE void strided_pass(const ComplexPass<Real>& pass, Complex<Real>* slots) {
  const int64_t stride = FixedStride ? FixedStride : pass.stride;
  const Twiddle<Real>* twiddles = pass.twiddles;
  for (int group = 0; group < pass.group_count; ++group, twiddles += Radix - 1) {
    Complex<Real>* x = slots + pass.first_slots[group];
    FASTIO_KEEP_LOOP
    for (const Complex<Real>* const end = x + stride; x < end; ++x) {
      transform<Real, Radix>(twiddled_input(x, stride, twiddles),
                             [=](int k, Complex<Real> y)
                                 FASTIO_INLINE_LAMBDA { x[k * stride] = y; });
    }
  }
}

template <typename Real, int Radix>
void inner_pass(const ComplexPass<Real>& pass, Complex<Real>* slots) {
  (pass.stride == 8 ? strided_pass<Real, Radix, 8> : strided_pass<Real, Radix, 0>)(pass, slots);
}

// Any odd radix, in quadratic time. `spare` holds `radix` points.
template <typename Real>
void odd_pass(const ComplexPass<Real>& pass, Complex<Real>* slots, Complex<Real>* spare) {
  const int radix = pass.radix, half = radix / 2;
  const int64_t stride = pass.stride;
  Complex<Real>*sums = spare, *differences = spare + half;
  for (int group = 0; group < pass.group_count; ++group) {
    for (int64_t point = 0; point < stride; ++point) {
      Complex<Real>* x = slots + pass.first_slots[group] + point;
      const auto in = twiddled_input(x, stride, pass.twiddles + group * (radix - 1));
      const Complex<Real> first = x[0];
      for (int q = 1; q <= half; ++q) {
        const Complex<Real> low = in(q), high = in(radix - q);
        sums[q - 1] = low + high;
        differences[q - 1] = low - high;
        x[0] = x[0] + sums[q - 1];
      }
      for (int k = 1; k <= half; ++k) {
        Complex<Real> cosines = first, sines = {};
        for (int q = 0, turn = k; q < half; ++q, turn += turn + k < radix ? k : k - radix) {
          cosines = cosines + sums[q] * pass.roots[turn].re;
          sines = sines + differences[q] * pass.roots[turn].im;
        }
        x[k * stride] = plus_i(cosines, sines);
        x[(radix - k) * stride] = minus_i(cosines, sines);
      }
    }
  }
}

// Calls out(bin, power), so that the finished bins themselves are never stored. Those past the
// middle stand for their mirror images.
template <typename Real, int Radix, typename Out>
FASTIO_NOINLINE void last_pass(const ComplexPass<Real>& pass, int64_t n_fft,
                               const Complex<Real>* slots, Real epsilon, const Out out) {
  const Twiddle<Real>* twiddles = pass.twiddles;
  const int *const first_slots = pass.first_slots, *const first_bins = pass.first_bins;
  const int64_t step = n_fft / Radix;
  for (int64_t group = 0, groups = pass.group_count; group < groups; ++group) {
    const Out rising = out.from(first_bins[group]), falling = out.from(step - first_bins[group]);
    transform<Real, Radix>(twiddled_input(slots + first_slots[group], 1, twiddles),
                           [=](int k, Complex<Real> x) FASTIO_INLINE_LAMBDA {
                             const auto power = x.re * x.re + (x.im * x.im + epsilon);
                             if (2 * k < Radix) return rising(k * step, power);
                             falling((Radix - 1 - k) * step, power);
                           });
    twiddles += Radix - 1;
  }
}

// `scratch` holds slot_count points.
template <typename Real, typename Out>
void transform_frames(const FftPlan<Real>& plan, const float* samples, const RowFeed& feed,
                      Real epsilon, Vec* scratch, Out out, bool holds_doubles = false) {
  Complex<Real>* const slots = reinterpret_cast<Complex<Real>*>(scratch);
  Complex<Real>* const spare = slots + plan.slot_count - plan.largest_radix;
  const RealPass<Real>* const real = plan.real_passes;
  const WindowedFrames<Real> frames = {samples, plan.taps[kWidthIndex], feed, holds_doubles};
  first_pass(plan, frames, slots, spare);
  for (int i = 1; i < plan.real_pass_count; ++i) {
    real_pass(real[i], RealRemainder<Real>{&slots[real[i - 1].first_slot].re}, slots, spare);
  }
  for (int i = 0; i < plan.complex_pass_count; ++i) {
    const ComplexPass<Real>& pass = plan.complex_passes[i];
    // clang-format off
    if (pass.first_bins) switch (pass.radix) {
      case 1: last_pass<Real, 1>(pass, plan.n_fft, slots, epsilon, out); break;
      case 2: last_pass<Real, 2>(pass, plan.n_fft, slots, epsilon, out); break;
      case 4: last_pass<Real, 4>(pass, plan.n_fft, slots, epsilon, out); break;
      default: last_pass<Real, 8>(pass, plan.n_fft, slots, epsilon, out);
    } else switch (pass.radix) {
      case 3: inner_pass<Real, 3>(pass, slots); break;
      case 4: inner_pass<Real, 4>(pass, slots); break;
      case 5: inner_pass<Real, 5>(pass, slots); break;
      case 8: inner_pass<Real, 8>(pass, slots); break;
      default: odd_pass(pass, slots, spare);
    }
    // clang-format on
  }
}

}  // namespace
}  // namespace fastio
