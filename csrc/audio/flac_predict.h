// Residuals to samples, one subframe per SIMD lane, and samples to floats.
#pragma once

#include <cstring>

#include "audio/flac_bits.h"
#include "audio/flac_kernels.h"
#include "audio/reader.h"

namespace fastio::flac {
namespace {

// Four values of rows[0] and, where there is a second half, four of rows[4].
inline Vec load_row_quads(int32_t* const* rows, int first) {
#if defined(__AVX2__)
  const auto quad = [&](int row) { return _mm_loadu_si128((const __m128i*)(rows[row] + first)); };
  return (Vec)_mm256_inserti128_si256(_mm256_castsi128_si256(quad(0)), quad(4), 1);
#else
  Vec quads;
  std::memcpy(&quads, rows[0] + first, sizeof quads);
  return quads;
#endif
}

inline void store_row_quads(Vec quads, int32_t* const* rows, int first) {
#if defined(__AVX2__)
  _mm_storeu_si128((__m128i*)(rows[0] + first), _mm256_castsi256_si128((__m256i)quads));
  _mm_storeu_si128((__m128i*)(rows[4] + first), _mm256_extracti128_si256((__m256i)quads, 1));
#else
  std::memcpy(rows[0] + first, &quads, sizeof quads);
#endif
}

// How the history is kept and multiplied: a sample to a lane.
struct WholeTaps {
  static constexpr int kTapsPerProduct = 1;
  static uint32_t pack(const int32_t* coefficients) { return coefficients[0]; }
  static Lanes push(Lanes, Lanes sample) { return sample; }
  static Lanes multiply(Lanes history, Lanes coefficients) { return history * coefficients; }
};

#if defined(__AVX2__)
// Two 16-bit samples to a lane, which halves the multiplications.
struct PairedTaps {
  static constexpr int kTapsPerProduct = 2;
  static uint32_t pack(const int32_t* coefficients) {
    return uint32_t(coefficients[1]) << 16 | (coefficients[0] & 0xFFFF);
  }
  static Lanes push(Lanes history, Lanes sample) {
    return (Lanes)_mm256_blend_epi16((__m256i)sample, (__m256i)(history << 16), 0xAA);
  }
  static Lanes multiply(Lanes history, Lanes coefficients) {
    return (Lanes)_mm256_madd_epi16((__m256i)history, (__m256i)coefficients);
  }
};
#else
using PairedTaps = WholeTaps;
#endif

// Stops the compiler from reordering a sum whose order keeps the recurrence short.
inline Lanes pinned(Lanes value) {
#if defined(__x86_64__)
  asm("" : "+x"(value));
#endif
  return value;
}

// With kParts of 2, a sample's low kSplitBits and the rest are multiplied apart. Each part fits in
// 16 bits and each sum in 32, where the whole sum would need 64.
template <typename Taps, int kParts, int kOrder>
void predict_lanes(Subframe* const* subframes, int samples) {
  constexpr int kProducts = kOrder / Taps::kTapsPerProduct, kTile = 128;
  int32_t* rows[kLanes];
  Lanes coefficients[kProducts] = {}, wasted_bits = {};
  IntVec shift = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const Subframe& subframe = *subframes[lane];
    rows[lane] = subframe.row;
    shift[lane] = subframe.shift;
    wasted_bits[lane] = subframe.wasted_bits;
    for (int i = 0; i < kProducts; ++i) {
      coefficients[i][lane] = Taps::pack(subframe.coefficients + i * Taps::kTapsPerProduct);
    }
  }
  const IntVec low_shift = shift < kSplitBits ? shift : kSplitBits - IntVec{};
  const IntVec last_shift = shift - low_shift;
  const Lanes high_shift = Lanes(kSplitBits - low_shift);

  Lanes history[kOrder + kTile][kParts] = {}, newest[kParts] = {};
  for (int tile = 0; tile < samples; tile += kTile) {
    const int end = tile + kTile < samples ? tile + kTile : samples;
    auto* next = history + kOrder;
    const auto sum = [&](int part) FASTIO_INLINE_LAMBDA {
      Lanes older = {};
#pragma GCC unroll 32
      for (int i = kProducts - 1; i > 0; --i) {
        older += Taps::multiply(next[-1 - i * Taps::kTapsPerProduct][part], coefficients[i]);
        older = pinned(older);
      }
      return older + Taps::multiply(newest[part], coefficients[0]);
    };
    const auto keep = [&](int part, Lanes value) FASTIO_INLINE_LAMBDA {
      (*next)[part] = newest[part] = Taps::push(newest[part], value);
    };
    for (int first = tile; first < end; first += 4) {
      Vec values[4];
      for (int i = 0; i < 4; ++i) values[i] = load_row_quads(rows + i, first);
      transpose_quads(values);
#pragma GCC unroll 4
      for (Vec& value : values) {
        const Lanes code = Lanes(value);
        Lanes sample = code >> 1 ^ -(code & 1);
        if constexpr (kParts == 1) {
          sample += Lanes(IntVec(sum(0)) >> shift);
          keep(0, sample);
        } else {
          const Lanes joined = Lanes(IntVec(sum(0)) >> low_shift) + (sum(1) << high_shift);
          sample += Lanes(IntVec(joined) >> last_shift);
          keep(0, sample & ((1 << kSplitBits) - 1));
          keep(1, Lanes(IntVec(sample) >> kSplitBits));
        }
        ++next;
        value = Vec(sample << wasted_bits);
      }
      transpose_quads(values);
      for (int i = 0; i < 4; ++i) store_row_quads(values[i], rows + i, first);
    }
    std::memcpy(history, history + kTile, kOrder * sizeof history[0]);
  }
}

template <typename Taps, int kParts>
void predict_lanes(Subframe* const* subframes, int samples, int order) {
  if (order <= 8) return predict_lanes<Taps, kParts, 8>(subframes, samples);
  if (order <= 12) return predict_lanes<Taps, kParts, 12>(subframes, samples);
  predict_lanes<Taps, kParts, kMaxOrder>(subframes, samples);
}

void predict(Subframe* subframes, int count) {
  for (int next = 0; next < count;) {
    Subframe* lanes[kLanes];
    int used = 0, samples = 0, order = 0, bits = 0;
    bool needs_split = false;
    for (; next < count && used < kLanes; ++next) {
      Subframe& subframe = subframes[next];
      if (!subframe.is_pending) continue;
      lanes[used++] = &subframe;
      if (subframe.samples > samples) samples = subframe.samples;
      if (subframe.order > order) order = subframe.order;
      if (subframe.bits > bits) bits = subframe.bits;
      needs_split |= subframe.needs_split;
    }
    if (used == 0) return;
    // Spare lanes repeat the first, and store the same values over it.
    while (used < kLanes) lanes[used++] = lanes[0];
    if (needs_split) {
      predict_lanes<PairedTaps, 2>(lanes, samples, order);
    } else if (bits <= 16) {
      predict_lanes<PairedTaps, 1>(lanes, samples, order);
    } else {
      predict_lanes<WholeTaps, 1>(lanes, samples, order);
    }
  }
}

void restore_left_and_right(Stereo stereo, uint32_t* __restrict a, uint32_t* __restrict b,
                            int count) {
  if (stereo == Stereo::kLeftSide) {
    for (int i = 0; i < count; ++i) b[i] = a[i] - b[i];
  } else if (stereo == Stereo::kSideRight) {
    for (int i = 0; i < count; ++i) a[i] += b[i];
  } else {
    for (int i = 0; i < count; ++i) {
      const uint32_t right = a[i] - (int32_t(b[i]) >> 1);
      a[i] = right + b[i];
      b[i] = right;
    }
  }
}

void write_frame(const FrameHeader& header, const Subframe* subframes, int first, int count,
                 int channel, float* __restrict out, int64_t out_stride) {
  const auto row = [&](int index) { return subframes[index].row + first; };
  if (header.stereo != Stereo::kIndependent) {
    restore_left_and_right(header.stereo, (uint32_t*)row(0), (uint32_t*)row(1), count);
  }
  const float scale = 1.0f / (int64_t{1} << (header.bits - 1));
  const int channels = header.channels;
  for (int index = 0; index < (channel == kAllChannels ? channels : 1); ++index) {
    const int32_t* in = row(channel < 0 ? index : channel);
    for (int i = 0; i < count; ++i) out[index * out_stride + i] = in[i] * scale;
  }
  if (channel != kChannelMean || channels == 1) return;
  for (int index = 1; index < channels; ++index) {
    const int32_t* in = row(index);
    for (int i = 0; i < count; ++i) out[i] += in[i] * scale;
  }
  for (int i = 0; i < count; ++i) out[i] /= channels;
}

}  // namespace
}  // namespace fastio::flac
