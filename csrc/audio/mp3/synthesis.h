// The polyphase filter bank. Its transform has a granule in each lane; the results are transposed
// into a row for each slot, so that the window has neighbouring output samples in its lanes.
#pragma once

#include "audio/mp3/lanes.h"

namespace fastio::mp3 {
namespace {

constexpr int kTaps = 16, kPastSlots = kTaps - 1, kTileSlots = kLanes * kSlots;

struct SynthesisHistory {
  float rows[kPastSlots][kSubbands];
  float middles[kPastSlots];
};

// A row holds the transform's values 17 to 31 and a zero, which even taps take, and then 15 down
// to 0 for odd ones. Value 16, the middle, gives sample 0 alone.
struct SynthesisWork {
  alignas(64) float rows[kPastSlots + kTileSlots][kSubbands];
  Vec middles[kPastSlots + kSlots];
};

// The DCT-II, halved again and again as Lee does. Value k goes to out[k * kStride].
template <int kPoints, int kStride, int kInStride = 1, bool kHasUpperHalf = true>
FASTIO_INLINE void dct(const float* factors, const Vec* in, Vec* out) {
  if constexpr (kPoints == 1) {
    out[0] = in[0];
  } else {
    constexpr int kHalf = kPoints / 2;
    Vec sums[kHalf], differences[kHalf];
    FASTIO_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      const Vec &low = in[i * kInStride], &high = in[(kPoints - 1 - i) * kInStride];
      sums[i] = kHasUpperHalf ? low + high : low;
      differences[i] = (kHasUpperHalf ? low - high : low) * factors[kHalf + i];
    }
    dct<kHalf, 2 * kStride>(factors, sums, out);
    dct<kHalf, 2 * kStride>(factors, differences, out + kStride);
    FASTIO_UNROLL
    for (int k = 1; k + 2 < kPoints; k += 2) out[k * kStride] += out[(k + 2) * kStride];
  }
}

template <bool kHasUpperHalf>
FASTIO_NOINLINE void transform_slots(const Tables& tables, const Vec* __restrict samples,
                                     SynthesisWork& __restrict work) {
  FASTIO_KEEP_LOOP
  for (int slot = 0; slot < kSlots; ++slot) {
    Vec values[kSubbands + 1];
    dct<kSubbands, 1, kSlots, kHasUpperHalf>(tables.dct_factors, samples + slot, values);
    values[kSubbands] = Vec{};
    work.middles[kPastSlots + slot] = values[16];
    FASTIO_UNROLL
    for (int column = 0; column < kSubbands; column += 4) {
      Vec quad[4];
      FASTIO_UNROLL
      for (int i = 0; i < 4; ++i) quad[i] = values[column < 16 ? 17 + column + i : 31 - column - i];
      transpose_quads(quad);
      FASTIO_UNROLL
      for (int lane = 0; lane < 4; ++lane) {
        float* const row = work.rows[kPastSlots + lane * kSlots + slot];
        store_quads(quad[lane], row + column, 4 * kGranuleSamples);
      }
    }
  }
}

// Samples j and 32 - j weigh the same values, so each load serves two sums.
FASTIO_NOINLINE void apply_window(const Tables& tables, const SynthesisWork& work, float* out) {
  constexpr int kTogether = 6;
  for (int first = 0; first < kTileSlots; first += kTogether) {
    FASTIO_KEEP_LOOP
    for (int column = 0; column < 16; column += kLanes) {
      Vec rising[kTogether] = {}, falling[kTogether] = {};
      FASTIO_KEEP_LOOP
      for (int even_tap = 0; even_tap < kTaps; even_tap += 2) {
        FASTIO_UNROLL
        for (int odd = 0; odd < 2; ++odd) {
          const int tap = even_tap + odd;
          const Vec rising_tap = load(tables.rising_taps[tap] + column);
          const Vec falling_tap = load(tables.falling_taps[tap] + column);
          const float* const rows = opaque(work.rows[kPastSlots + first - tap] + 16 * odd + column);
          FASTIO_UNROLL
          for (int i = 0; i < kTogether; ++i) {
            const Vec value = in_register(load(rows + i * kSubbands));
            rising[i] += value * rising_tap;
            falling[i] += value * falling_tap;
          }
        }
      }
      FASTIO_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        float* const slot = out + (first + i) * kSubbands;
        store(rising[i], slot + 1 + column);
        store(reversed(falling[i]), slot + kSubbands - kLanes - column);
      }
    }
  }
}

FASTIO_NOINLINE void write_first_samples(const Tables& tables, const SynthesisWork& work,
                                         float* out) {
  constexpr int kTogether = 9;
  for (int first = 0; first < kSlots; first += kTogether) {
    Vec sums[kTogether] = {};
    FASTIO_KEEP_LOOP
    for (int tap = 1; tap < kTaps; ++tap) {  // tap 0 is zero
      const Vec* const middles = opaque(work.middles + kPastSlots + first - tap);
      FASTIO_UNROLL
      for (int i = 0; i < kTogether; ++i) sums[i] += middles[i] * tables.first_taps[tap];
    }
    FASTIO_UNROLL
    for (int i = 0; i < kTogether; ++i) {
      FASTIO_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        out[(lane * kSlots + first + i) * kSubbands] = sums[i][lane];
      }
    }
  }
}

// `samples` holds the slots of each of the first `sounding` subbands in turn, and has room for all.
// The transform is chosen by `kept`, so that a granule's rounding does not depend on its
// neighbours.
void synthesize(const Tables& tables, Vec* samples, int sounding, int kept,
                SynthesisHistory& history, SynthesisWork& work, float* out) {
  const bool has_upper_half = kept > kSubbands / 2;
  const int end = has_upper_half ? kGranuleSamples : kGranuleSamples / 2;
  for (int i = sounding * kSlots; i < end; ++i) samples[i] = Vec{};
  __builtin_memcpy(work.rows, history.rows, sizeof history.rows);
  (has_upper_half ? transform_slots<true> : transform_slots<false>)(tables, samples, work);
  for (int i = 0; i < kPastSlots; ++i) {
    work.middles[i] = from_previous_lane(work.middles[kSlots + i], history.middles[i]);
  }
  apply_window(tables, work, out);
  write_first_samples(tables, work, out);
  __builtin_memcpy(history.rows, work.rows[kTileSlots], sizeof history.rows);
}

}  // namespace
}  // namespace fastio::mp3
