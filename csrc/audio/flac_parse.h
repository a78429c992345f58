// Subframes (RFC 9639, section 9.2) to residuals. Sums wrap, as a damaged frame may overflow them.
#pragma once

#include "audio/flac_bits.h"
#include "audio/flac_kernels.h"

namespace fastio::flac {
namespace {

uint32_t to_zigzag(uint32_t value) { return value << 1 ^ -(value >> 31); }
int32_t from_zigzag(uint32_t code) { return code >> 1 ^ -(code & 1); }

__attribute__((noinline)) bool read_residuals(BitReader& source, const Subframe& subframe) {
  BitReader reader = source;  // a copy can live in registers
  const int method = reader.read(2), partition_order = reader.read(4);
  const int parameter_bits = 4 + method, escape = (1 << parameter_bits) - 1;
  const int samples = subframe.samples, partition_samples = samples >> partition_order;
  if (method > 1 || partition_samples << partition_order != samples ||
      partition_samples < subframe.order) {
    source = reader;
    return false;
  }
  uint32_t* const row = reinterpret_cast<uint32_t*>(subframe.row);
  for (int first = subframe.order, end = partition_samples; end <= samples;
       first = end, end += partition_samples) {
    const int k = reader.read(parameter_bits);
    if (k != escape) {
      reader.read_rice(k, end - first, row + first);
    } else {
      const int bits = reader.read(5);
      for (int i = first; i < end; ++i) row[i] = to_zigzag(reader.read_signed(bits));
    }
  }
  source = reader;
  return true;
}

bool read_predictor(BitReader& reader, bool is_fixed, Subframe& subframe) {
  static constexpr int32_t kFixed[5][4] = {{}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
  std::memset(subframe.coefficients, 0, sizeof subframe.coefficients);
  subframe.shift = 0;
  if (is_fixed) {
    std::memcpy(subframe.coefficients, kFixed[subframe.order], sizeof kFixed[0]);
    return true;
  }
  const int precision = reader.read(4) + 1;
  subframe.shift = reader.read_signed(5);
  for (int i = 0; i < subframe.order; ++i) subframe.coefficients[i] = reader.read_signed(precision);
  return precision < 16 && subframe.shift >= 0;
}

// Whether the sums of `predict` have room for it, with split samples or without.
bool choose_lane_arithmetic(Subframe& subframe) {
  int64_t gain = 0;
  for (int i = 0; i < subframe.order; ++i) gain += __builtin_abs(subframe.coefficients[i]);
  const int64_t largest_sum = gain << (subframe.bits - 1);
  subframe.needs_split = largest_sum > INT32_MAX;
  return subframe.bits <= kSplitBits + 16 && subframe.bits + subframe.wasted_bits < 32 &&
         largest_sum >> kSplitBits <= INT32_MAX;
}

// The residuals that give the warm-up samples after silence. With them, subframes of any order
// start alike, and can share a vector.
void warm_up_to_residuals(const int64_t* warm_up, const Subframe& subframe) {
  for (int i = 0; i < subframe.order; ++i) {
    int64_t sum = 0;
    for (int lag = 0; lag < i; ++lag) sum += subframe.coefficients[lag] * warm_up[i - 1 - lag];
    subframe.row[i] = to_zigzag(warm_up[i] - (sum >> subframe.shift));
  }
}

// Continues `samples` after the warm-up, in 64 bits. kTaps is at least the order.
template <int kTaps>
void predict_wide(const Subframe& subframe, int64_t* __restrict samples) {
  uint64_t coefficients[kTaps];
  for (int lag = 0; lag < kTaps; ++lag) coefficients[lag] = subframe.coefficients[lag];
  const auto step = [&](int i, int taps) {
    uint64_t sum = 0;
    for (int lag = taps - 1; lag >= 0; --lag) sum += coefficients[lag] * samples[i - 1 - lag];
    samples[i] = uint64_t(int64_t(sum) >> subframe.shift) + from_zigzag(subframe.row[i]);
  };
  int i = subframe.order;
  for (; i < kTaps && i < subframe.samples; ++i) step(i, subframe.order);
  for (; i < subframe.samples; ++i) step(i, kTaps);
}

// Leaves the subframe pending, or else its samples in both its row and `wide_row`.
bool parse_subframe(BitReader& reader, int bits, Subframe& subframe, int64_t* wide_row) {
  enum Type { kConstant = 0, kVerbatim = 1, kFixed = 8, kLastFixed = 12, kLinear = 32, kLast = 63 };
  const int type = reader.read(7), samples = subframe.samples;
  const uint32_t wasted_bits = reader.read(1) ? reader.read_unary() + 1 : 0;
  if (wasted_bits >= uint32_t(bits)) return false;
  subframe.wasted_bits = wasted_bits;
  subframe.bits = bits -= wasted_bits;
  subframe.is_pending = false;

  if (type == kConstant) {
    const int64_t value = reader.read_signed(bits);
    for (int i = 0; i < samples; ++i) wide_row[i] = value;
  } else if (type == kVerbatim) {
    for (int i = 0; i < samples; ++i) wide_row[i] = reader.read_signed(bits);
  } else {
    const bool is_fixed = type >= kFixed && type <= kLastFixed;
    if (!is_fixed && (type < kLinear || type > kLast)) return false;
    const int order = subframe.order = is_fixed ? type - kFixed : type - kLinear + 1;
    if (order > samples) return false;
    for (int i = 0; i < order; ++i) wide_row[i] = reader.read_signed(bits);
    if (!read_predictor(reader, is_fixed, subframe) || !read_residuals(reader, subframe)) {
      return false;
    }
    if (choose_lane_arithmetic(subframe)) {
      warm_up_to_residuals(wide_row, subframe);
      subframe.is_pending = true;
      return true;
    }
    const auto predict = order <= 8    ? predict_wide<8>
                         : order <= 12 ? predict_wide<12>
                                       : predict_wide<kMaxOrder>;
    predict(subframe, wide_row);
  }
  for (int i = 0; i < samples; ++i) {
    wide_row[i] = uint64_t(wide_row[i]) << wasted_bits;
    subframe.row[i] = wide_row[i];
  }
  return true;
}

int64_t parse_frame(const FrameHeader& header, const uint8_t* frame, int64_t available_bytes,
                    Subframe* subframes, int64_t* wide_row) {
  BitReader reader(frame + header.size_bytes, available_bytes - header.size_bytes);
  const int side_channel = header.stereo == Stereo::kIndependent ? -1
                           : header.stereo == Stereo::kSideRight ? 0
                                                                 : 1;
  for (int channel = 0; channel < header.channels; ++channel) {
    subframes[channel].samples = header.samples;
    const int bits = header.bits + (channel == side_channel);
    if (!parse_subframe(reader, bits, subframes[channel], wide_row)) {
      return reader.ran_out() ? kRanOut : kMalformed;
    }
  }
  if (header.bits == 32 && header.stereo == Stereo::kMidSide) {
    // A row drops the side's 33rd bit, which only halving it needs. Move that bit into the mid.
    for (int i = 0; i < header.samples; ++i) {
      subframes[0].row[i] ^= uint32_t((wide_row[i] ^ subframes[1].row[i]) >> 1);
    }
  }
  const int64_t size_bytes = reader.aligned_position() - frame + 2;
  return size_bytes <= available_bytes ? size_bytes : kRanOut;
}

}  // namespace
}  // namespace fastio::flac
