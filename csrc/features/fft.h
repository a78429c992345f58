// Spectra of a tile of real frames, through a complex transform of half their size.
#pragma once

#include "features/butterflies.h"

namespace fastio {
namespace {

template <typename Real>
FASTIO_INLINE auto strided_input(const Complex<Real>* from, int64_t stride) {
  return [=](int q) FASTIO_INLINE_LAMBDA { return from[q * stride]; };
}

template <typename Real>
FASTIO_INLINE auto twiddled_output(Complex<Real>* to, int64_t stride,
                                   const Twiddle<Real>* twiddles) {
  return [=](int k, Complex<Real> x)
             FASTIO_INLINE_LAMBDA { to[k * stride] = k ? x * twiddles[k - 1] : x; };
}

// In the passes, a FixedStride other than 0 turns addresses into constant offsets, for which there
// would otherwise be too few registers.

// Takes its input straight from the frames, two points at a time, which saves a sweep over a tile
// that is as large as the L1 cache.
template <typename Real, int Radix, int FixedStride, typename Frames>
FASTIO_NOINLINE void first_pass(const FftPass<Real>& pass, const Frames frames,
                                Complex<Real>* slots) {
  const int64_t stride = FixedStride ? FixedStride : pass.stride;
  const Twiddle<Real>* twiddles = pass.twiddles;
  for (int64_t point = 0; point < stride; point += 2, twiddles += 2 * (Radix - 1)) {
    // Waits in its own slots, since the first point's butterfly needs every register.
    Complex<Real>* const second = slots + point + 1;
    const auto read_both = [&](int q) FASTIO_INLINE_LAMBDA {
      typename Complex<Real>::Lanes samples[4];
      frames.read(2 * (point + q * stride), samples);
      second[q * (stride + 1)] = {samples[2], samples[3]};
      return Complex<Real>{samples[0], samples[1]};
    };
    transform<Real, Radix>(read_both, twiddled_output(slots + point, stride + 1, twiddles));
    if (point + 1 == stride) break;
    __asm__ volatile("" ::: "memory");  // Stops the compiler from keeping it in registers anyway.
    transform<Real, Radix>(strided_input(second, stride + 1),
                           twiddled_output(second, stride + 1, twiddles + Radix - 1));
  }
}

template <typename Real, int Radix, int FixedStride>
FASTIO_NOINLINE void strided_pass(const FftPass<Real>& pass, Complex<Real>* block,
                                  int block_points) {
  const int64_t stride = FixedStride ? FixedStride : pass.stride;
  const Twiddle<Real>* const twiddles = pass.twiddles;
  for (Complex<Real>* group = block; group < block + block_points; group += Radix * stride) {
    // The first twiddles are all 1.
    transform<Real, Radix>(strided_input(group, stride),
                           [=](int k, Complex<Real> x)
                               FASTIO_INLINE_LAMBDA { group[k * stride] = x; });
    for (int64_t point = 1; point < stride; ++point) {
      transform<Real, Radix>(
          strided_input(group + point, stride),
          twiddled_output(group + point, stride, twiddles + point * (Radix - 1)));
    }
  }
}

template <typename Real, int Radix>
void later_pass(const FftPass<Real>& pass, Complex<Real>* block, int block_points) {
  if (pass.stride == 1) return strided_pass<Real, Radix, 1>(pass, block, block_points);
  if (pass.stride == 8) return strided_pass<Real, Radix, 8>(pass, block, block_points);
  strided_pass<Real, Radix, 0>(pass, block, block_points);
}

// Any odd radix, in quadratic time. `spare` holds `radix` points.
template <typename Real>
void odd_pass(const FftPass<Real>& pass, Complex<Real>* block, int block_points,
              Complex<Real>* spare) {
  const int radix = pass.radix, half = radix / 2;
  const int64_t stride = pass.stride;
  Complex<Real>*sums = spare, *differences = spare + half;
  for (Complex<Real>* group = block; group < block + block_points; group += radix * stride) {
    for (int64_t point = 0; point < stride; ++point) {
      Complex<Real>* x = group + point;
      const Twiddle<Real>* twiddles = pass.twiddles + point * (radix - 1);
      const Complex<Real> first = x[0];
      for (int q = 1; q <= half; ++q) {
        sums[q - 1] = x[q * stride] + x[(radix - q) * stride];
        differences[q - 1] = x[q * stride] - x[(radix - q) * stride];
        x[0] = x[0] + sums[q - 1];
      }
      for (int k = 1; k <= half; ++k) {
        Complex<Real> cosines = first, sines = {};
        for (int q = 0, turn = k; q < half; ++q, turn += turn + k < radix ? k : k - radix) {
          cosines = cosines + sums[q] * pass.roots[turn].re;
          sines = sines + differences[q] * pass.roots[turn].im;
        }
        x[k * stride] = plus_i(cosines, sines) * twiddles[k - 1];
        x[(radix - k) * stride] = minus_i(cosines, sines) * twiddles[radix - k - 1];
      }
    }
  }
}

template <typename Real>
void finish_block(const FftPlan<Real>& plan, Complex<Real>* block, Complex<Real>* spare) {
  const int points = plan.passes[0].stride;
  for (int index = 1; index < plan.pass_count; ++index) {
    const FftPass<Real>& pass = plan.passes[index];
    // clang-format off
    switch (pass.radix) {
      case 2: later_pass<Real, 2>(pass, block, points); break;
      case 3: later_pass<Real, 3>(pass, block, points); break;
      case 4: later_pass<Real, 4>(pass, block, points); break;
      case 5: later_pass<Real, 5>(pass, block, points); break;
      case 8: later_pass<Real, 8>(pass, block, points); break;
      default: odd_pass(pass, block, points, spare);
    }
    // clang-format on
  }
}

// Separates the transforms of the even and odd samples, joins them, and calls out(bin, power).
template <typename Real, typename Out>
FASTIO_NOINLINE void write_bins(const BinPair<Real>* pair, const BinPair<Real>* end,
                                const Complex<Real>* slots, int last_bin, Real epsilon, Out out) {
  for (; pair < end; ++pair) {
    const int bin = pair->bin;
    const Complex<Real> a = slots[pair->slot], b = slots[pair->mirror_slot];
    const Complex<Real> even = {a.re + b.re, a.im - b.im};
    const Complex<Real> odd = Complex<Real>{a.im + b.im, b.re - a.re} * pair->twiddle;
    const Complex<Real> low = even + odd, high = even - odd;
    out(bin, low.re * low.re + (low.im * low.im + epsilon));
    out(last_bin - bin, high.re * high.re + (high.im * high.im + epsilon));
  }
}

template <typename Real>
int64_t fft_slot_count(const FftPlan<Real>& plan) {
  int spare = 0;
  for (int index = 0; index < plan.pass_count; ++index) {
    spare = larger(spare, plan.passes[index].radix);
  }
  return int64_t{plan.passes[0].radix} * plan.block_slots + spare;
}

// The fixed strides are those of n_fft 400, 512 and 1024.
template <typename Frames, typename Real>
auto choose_first_pass(const FftPass<Real>& pass) {
  // clang-format off
  switch (pass.radix) {
    case 2: return &first_pass<Real, 2, 0, Frames>;
    case 3: return &first_pass<Real, 3, 0, Frames>;
    case 4: return pass.stride == 64 ? &first_pass<Real, 4, 64, Frames> : &first_pass<Real, 4, 0, Frames>;
    case 5: return pass.stride == 40 ? &first_pass<Real, 5, 40, Frames> : &first_pass<Real, 5, 0, Frames>;
    case 8: return pass.stride == 64 ? &first_pass<Real, 8, 64, Frames> : &first_pass<Real, 8, 0, Frames>;
    default: return &first_pass<Real, 1, 0, Frames>;
  }
  // clang-format on
}

// `scratch` holds fft_slot_count points.
template <typename Real, typename Frames, typename Out>
void transform_frames(const FftPlan<Real>& plan, const Frames& frames, float epsilon, Vec* scratch,
                      Out out) {
  Complex<Real>* const slots = reinterpret_cast<Complex<Real>*>(scratch);
  const int blocks = plan.passes[0].radix;
  choose_first_pass<Frames>(plan.passes[0])(plan.passes[0], frames, slots);
  Complex<Real>* spare = slots + blocks * plan.block_slots;
  const BinPair<Real>* pairs = plan.pairs;
  // Block b holds the bins that are b modulo `blocks`, and block `blocks - b` their mirror images,
  // so each couple is used up while it is in the cache.
  for (int block = 0; 2 * block <= blocks; ++block) {
    finish_block(plan, slots + block * plan.block_slots, spare);
    if (block != 0 && 2 * block != blocks) {
      finish_block(plan, slots + (blocks - block) * plan.block_slots, spare);
    }
    const BinPair<Real>* end = plan.pairs + plan.group_ends[block];
    write_bins<Real>(pairs, end, slots, plan.points, epsilon, out);
    pairs = end;
  }
}

}  // namespace
}  // namespace fastio
