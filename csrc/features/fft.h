// Spectra of a tile of real frames, through a complex transform of half their size.
#pragma once

#include "features/butterflies.h"

#define FASTIO_UNROLL _Pragma("GCC unroll 8")

namespace fastio {
namespace {

template <int Radix>
FASTIO_INLINE void store_twiddled(const Complex (&x)[Radix], const Twiddle* twiddles, Complex* to,
                                  int64_t stride) {
  to[0] = x[0];
  FASTIO_UNROLL
  for (int q = 1; q < Radix; ++q) to[q * stride] = x[q] * twiddles[q - 1];
}

// Takes its input straight from the frames, two points at a time, which saves a sweep over a tile
// that is as large as the L1 cache.
template <int Radix, typename Frames>
void first_pass(const FftPlan& plan, const Frames frames, Complex* __restrict slots) {
  const int stride = plan.passes[0].stride, block_slots = plan.block_slots;
  const Twiddle* twiddles = plan.passes[0].twiddles;
  for (int point = 0; point < stride; point += 2, twiddles += 2 * (Radix - 1)) {
    Complex first[Radix], second[Radix];
    FASTIO_UNROLL
    for (int q = 0; q < Radix; ++q) {
      Vec samples[4];
      frames.read(2 * (point + q * stride), samples);
      first[q] = {samples[0], samples[1]};
      second[q] = {samples[2], samples[3]};
    }
    butterfly(first);
    store_twiddled(first, twiddles, slots + point, block_slots);
    if (point + 1 == stride) break;
    butterfly(second);
    store_twiddled(second, twiddles + Radix - 1, slots + point + 1, block_slots);
  }
}

template <int Radix>
FASTIO_INLINE void gather(const Complex* from, int64_t stride, Complex (&x)[Radix]) {
  FASTIO_UNROLL
  for (int q = 0; q < Radix; ++q) x[q] = from[q * stride];
}

template <int Radix>
void later_pass(const FftPass& pass, Complex* block, int block_points) {
  const int64_t stride = pass.stride;
  const Twiddle* const twiddles = pass.twiddles;
  for (Complex* group = block; group < block + block_points; group += Radix * stride) {
    Complex x[Radix];
    gather(group, stride, x);
    butterfly(x);
    FASTIO_UNROLL
    for (int q = 0; q < Radix; ++q) group[q * stride] = x[q];  // The first twiddles are all 1.
    for (int64_t point = 1; point < stride; ++point) {
      gather(group + point, stride, x);
      butterfly(x);
      store_twiddled(x, twiddles + point * (Radix - 1), group + point, stride);
    }
  }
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

template <typename Frames>
void compute_spectrum(const KernelPlan& kernel, const Frames& frames, Complex* slots,
                      Vec* spectrum) {
  const FftPlan& plan = kernel.fft;
  const int blocks = plan.passes[0].radix;
  // clang-format off
  switch (blocks) {
    case 2: first_pass<2>(plan, frames, slots); break;
    case 3: first_pass<3>(plan, frames, slots); break;
    case 4: first_pass<4>(plan, frames, slots); break;
    case 5: first_pass<5>(plan, frames, slots); break;
    case 8: first_pass<8>(plan, frames, slots); break;
    default: first_pass<1>(plan, frames, slots);
  }
  // clang-format on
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
