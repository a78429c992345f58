// Spectra of a tile of real frames, through a complex transform of half their size.
#pragma once

#include "features/butterflies.h"

namespace fastio {
namespace {

FASTIO_INLINE auto strided_input(const Complex* from, int64_t stride) {
  return [=](int q) FASTIO_INLINE_LAMBDA { return from[q * stride]; };
}

FASTIO_INLINE auto twiddled_output(Complex* to, int64_t stride, const Twiddle* twiddles) {
  return [=](int k, Complex x)
             FASTIO_INLINE_LAMBDA { to[k * stride] = k ? x * twiddles[k - 1] : x; };
}

// In the passes, a FixedStride other than 0 turns addresses into constant offsets, for which there
// would otherwise be too few registers.

// Takes its input straight from the frames, two points at a time, which saves a sweep over a tile
// that is as large as the L1 cache.
template <int Radix, int FixedStride, typename Frames>
FASTIO_NOINLINE void first_pass(const FftPass& pass, const Frames frames, Complex* slots) {
  const int64_t stride = FixedStride ? FixedStride : pass.stride;
  const Twiddle* twiddles = pass.twiddles;
  for (int64_t point = 0; point < stride; point += 2, twiddles += 2 * (Radix - 1)) {
    // Waits in its own slots, since the first point's butterfly needs every register.
    Complex* const second = slots + point + 1;
    const auto read_both = [&](int q) FASTIO_INLINE_LAMBDA {
      Vec samples[4];
      frames.read(2 * (point + q * stride), samples);
      second[q * (stride + 1)] = {samples[2], samples[3]};
      return Complex{samples[0], samples[1]};
    };
    transform<Radix>(read_both, twiddled_output(slots + point, stride + 1, twiddles));
    if (point + 1 == stride) break;
    __asm__ volatile("" ::: "memory");  // Stops the compiler from keeping it in registers anyway.
    transform<Radix>(strided_input(second, stride + 1),
                     twiddled_output(second, stride + 1, twiddles + Radix - 1));
  }
}

template <int Radix, int FixedStride>
FASTIO_NOINLINE void strided_pass(const FftPass& pass, Complex* block, int block_points) {
  const int64_t stride = FixedStride ? FixedStride : pass.stride;
  const Twiddle* const twiddles = pass.twiddles;
  for (Complex* group = block; group < block + block_points; group += Radix * stride) {
    // The first twiddles are all 1.
    transform<Radix>(strided_input(group, stride),
                     [=](int k, Complex x) FASTIO_INLINE_LAMBDA { group[k * stride] = x; });
    for (int64_t point = 1; point < stride; ++point) {
      transform<Radix>(strided_input(group + point, stride),
                       twiddled_output(group + point, stride, twiddles + point * (Radix - 1)));
    }
  }
}

template <int Radix>
void later_pass(const FftPass& pass, Complex* block, int block_points) {
  if (pass.stride == 1) return strided_pass<Radix, 1>(pass, block, block_points);
  if (pass.stride == 8) return strided_pass<Radix, 8>(pass, block, block_points);
  strided_pass<Radix, 0>(pass, block, block_points);
}

// Any odd radix, in quadratic time. `spare` holds `radix` points.
void odd_pass(const FftPass& pass, Complex* block, int block_points, Complex* spare) {
  const int radix = pass.radix, half = radix / 2;
  const int64_t stride = pass.stride;
  Complex *sums = spare, *differences = spare + half;
  for (Complex* group = block; group < block + block_points; group += radix * stride) {
    for (int64_t point = 0; point < stride; ++point) {
      Complex* x = group + point;
      const Twiddle* twiddles = pass.twiddles + point * (radix - 1);
      const Complex first = x[0];
      for (int q = 1; q <= half; ++q) {
        sums[q - 1] = x[q * stride] + x[(radix - q) * stride];
        differences[q - 1] = x[q * stride] - x[(radix - q) * stride];
        x[0] = x[0] + sums[q - 1];
      }
      for (int k = 1; k <= half; ++k) {
        Complex cosines = first, sines = {};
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

void finish_block(const FftPlan& plan, Complex* block, Complex* spare) {
  const int points = plan.passes[0].stride;
  for (int index = 1; index < plan.pass_count; ++index) {
    const FftPass& pass = plan.passes[index];
    // clang-format off
    switch (pass.radix) {
      case 2: later_pass<2>(pass, block, points); break;
      case 3: later_pass<3>(pass, block, points); break;
      case 4: later_pass<4>(pass, block, points); break;
      case 5: later_pass<5>(pass, block, points); break;
      case 8: later_pass<8>(pass, block, points); break;
      default: odd_pass(pass, block, points, spare);
    }
    // clang-format on
  }
}

// Separates the transforms of the even and odd samples, joins them, and squares.
template <bool TakeRoot>
void write_bins(const BinPair* pair, const BinPair* end, const Complex* slots, int last_bin,
                float epsilon, Vec* __restrict spectrum) {
  for (; pair < end; ++pair) {
    const Complex a = slots[pair->slot], b = slots[pair->mirror_slot];
    const Complex even = {a.re + b.re, a.im - b.im};
    const Complex odd = Complex{a.im + b.im, b.re - a.re} * pair->twiddle;
    const Complex low = even + odd, high = even - odd;
    const Vec low_power = low.re * low.re + (low.im * low.im + epsilon);
    const Vec high_power = high.re * high.re + (high.im * high.im + epsilon);
    spectrum[pair->bin] = TakeRoot ? square_root(low_power) : low_power;
    spectrum[last_bin - pair->bin] = TakeRoot ? square_root(high_power) : high_power;
  }
}

int64_t fft_slot_count(const FftPlan& plan) {
  int spare = 0;
  for (int index = 0; index < plan.pass_count; ++index) {
    spare = larger(spare, plan.passes[index].radix);
  }
  return int64_t{plan.passes[0].radix} * plan.block_slots + spare;
}

// The fixed strides are those of n_fft 400, 512 and 1024.
template <typename Frames>
auto choose_first_pass(const FftPass& pass) {
  // clang-format off
  switch (pass.radix) {
    case 2: return &first_pass<2, 0, Frames>;
    case 3: return &first_pass<3, 0, Frames>;
    case 4: return pass.stride == 64 ? &first_pass<4, 64, Frames> : &first_pass<4, 0, Frames>;
    case 5: return pass.stride == 40 ? &first_pass<5, 40, Frames> : &first_pass<5, 0, Frames>;
    case 8: return pass.stride == 64 ? &first_pass<8, 64, Frames> : &first_pass<8, 0, Frames>;
    default: return &first_pass<1, 0, Frames>;
  }
  // clang-format on
}

template <typename Frames>
void compute_spectrum(const KernelPlan& kernel, const Frames& frames, Complex* slots,
                      Vec* spectrum) {
  const FftPlan& plan = kernel.fft;
  const int blocks = plan.passes[0].radix;
  choose_first_pass<Frames>(plan.passes[0])(plan.passes[0], frames, slots);
  Complex* spare = slots + blocks * plan.block_slots;
  const auto write = kernel.spectrum.take_root ? write_bins<true> : write_bins<false>;
  const BinPair* pairs = plan.pairs;
  // Block b holds the bins that are b modulo `blocks`, and block `blocks - b` their mirror images,
  // so each couple is used up while it is in the cache.
  for (int block = 0; 2 * block <= blocks; ++block) {
    finish_block(plan, slots + block * plan.block_slots, spare);
    if (block != 0 && 2 * block != blocks) {
      finish_block(plan, slots + (blocks - block) * plan.block_slots, spare);
    }
    const BinPair* end = plan.pairs + plan.group_ends[block];
    write(pairs, end, slots, plan.points, kernel.spectrum.power_epsilon, spectrum);
    pairs = end;
  }
}

}  // namespace
}  // namespace fastio
