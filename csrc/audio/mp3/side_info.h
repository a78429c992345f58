// Side information and scale factors: all that a granule says besides its Huffman codes.
#pragma once

#include "audio/mp3/lanes.h"
#include "audio/mp3/standard.h"

namespace fastio::mp3 {
namespace {

constexpr int kShortType = 2;

// One channel of one granule.
struct Granule {
  int first_bit, end_bit;  // in the main data; reading the scale factors moves first_bit on
  int region_ends[3];      // in pairs of lines; quadruples follow
  int tables[3], quad_table;
  int block_type;
  bool has_long_base;  // the lowest subbands are plain long blocks, whatever the type
  BlockKind kind;
  int gain, window_gains[3];  // in quarters of an octave, like all gains here
  int compress;
  int shared_runs;  // a bit for each run of scale factors that the previous granule gave
  int factor_shift;
  bool has_preemphasis;
};

// One channel of a tile.
struct Channel {
  Granule granules[kLanes];
  alignas(64) int32_t factors[Bands::kMost][kLanes];
  uint64_t full_factors[kLanes];  // a bit for each that is the most that its width can hold
};

FASTIO_INLINE bool is_mpeg1(Format format) { return format.rate_index < 3; }

template <bool kIsMpeg1>
FASTIO_INLINE bool read_granule(const uint8_t* side_info, int bit, const Bands* bands,
                                Granule& granule) {
  uint64_t word = bits_at(side_info, bit);
  granule.end_bit = granule.first_bit + take_bits(word, 12);
  const int pairs = take_bits(word, 9);
  granule.gain = take_bits(word, 8) - 210;
  granule.compress = take_bits(word, kIsMpeg1 ? 4 : 9);
  word = bits_at(side_info, bit + (kIsMpeg1 ? 33 : 38));
  int first_end, second_end = kGranuleSamples;
  if (take_bits(word, 1)) {
    granule.block_type = take_bits(word, 2);
    if (granule.block_type == 0) return false;
    granule.has_long_base = take_bits(word, 1);
    const bool is_short = granule.block_type == kShortType;
    granule.kind = !is_short ? kLong : granule.has_long_base ? kMixed : kShort;
    for (int i = 0; i < 3; ++i) granule.tables[i] = i < 2 ? take_bits(word, 5) : 0;
    for (int& gain : granule.window_gains) gain = -8 * int(take_bits(word, 3));
    first_end = is_short ? bands[kShort].edges[9] : bands[kLong].edges[8];
  } else {
    granule.block_type = 0, granule.has_long_base = false, granule.kind = kLong;
    for (int& table : granule.tables) table = take_bits(word, 5);
    const int first_bands = take_bits(word, 4) + 1, second_bands = take_bits(word, 3) + 1;
    first_end = bands[kLong].edges[first_bands];
    second_end = bands[kLong].edges[smaller(first_bands + second_bands, 22)];
  }
  granule.region_ends[0] = smaller(first_end / 2, pairs);
  granule.region_ends[1] = smaller(second_end / 2, pairs);
  granule.region_ends[2] = pairs;
  granule.has_preemphasis = kIsMpeg1 && take_bits(word, 1);
  granule.factor_shift = 1 + take_bits(word, 1);
  granule.quad_table = take_bits(word, 1);
  return pairs <= kGranuleSamples / 2;
}

// Fills the frame's lanes, from `first_lane` on. False if what it says is impossible.
template <bool kIsMpeg1>
bool read_side_info(const Frame& frame, int channel_count, const Bands* bands, Channel* channels,
                    int first_lane) {
  int bit = !kIsMpeg1 ? 8 + channel_count : channel_count == 1 ? 18 : 20;
  const int sharing_bit = bit - 4 * channel_count;
  int data_bit = 8 * frame.first_byte;
  for (int second = 0; second <= kIsMpeg1; ++second) {
    for (int c = 0; c < channel_count; ++c, bit += kIsMpeg1 ? 59 : 63) {
      Granule& granule = channels[c].granules[first_lane + second];
      granule.first_bit = data_bit;
      if (!read_granule<kIsMpeg1>(frame.side_info, bit, bands, granule)) return false;
      const bool may_share = second && granule.kind == kLong;
      granule.shared_runs = may_share ? bits_at(frame.side_info, sharing_bit + 4 * c) >> 60 : 0;
      data_bit = granule.end_bit;
    }
  }
  return data_bit <= 8 * frame.end_byte;
}

struct FactorLayout {
  int runs;  // a row of standard::kFactorRuns
  int widths[4];
};

FASTIO_INLINE FactorLayout mpeg1_layout(int compress) {
  const int low = standard::kFactorBits[0][compress], high = standard::kFactorBits[1][compress];
  return {6, {low, low, high, high}};
}

FASTIO_INLINE FactorLayout mpeg2_layout(int compress, bool holds_positions) {
  int n = compress;
  if (!holds_positions) {
    if (n < 400) return {0, {n / 80, n / 16 % 5, n / 4 % 4, n % 4}};
    if ((n -= 400) < 100) return {1, {n / 20, n / 4 % 5, n % 4, 0}};
    return {2, {(n - 100) / 3, (n - 100) % 3, 0, 0}};
  }
  if ((n /= 2) < 180) return {3, {n / 36, n / 6 % 6, n % 6, 0}};
  if ((n -= 180) < 64) return {4, {n / 16, n / 4 % 4, n % 4, 0}};
  return {5, {(n - 64) / 3, (n - 64) % 3, 0, 0}};
}

// `factors` must be zero before. Under intensity stereo, the right channel's hold its positions.
FASTIO_NOINLINE void read_factors(const Tile& tile, bool holds_positions, Channel& channel,
                                  int lane) {
  Granule& granule = channel.granules[lane];
  const FactorLayout layout = is_mpeg1(tile.format)
                                  ? mpeg1_layout(granule.compress)
                                  : mpeg2_layout(granule.compress, holds_positions);
  granule.has_preemphasis |= layout.runs == 2;
  const uint8_t* lengths = standard::kFactorRuns[layout.runs][granule.kind];
  uint64_t full = 0;
  int bit = granule.first_bit;
  for (int run = 0, band = 0; run < 4; band += lengths[run++]) {
    const int width = layout.widths[run], end = band + lengths[run];
    if (granule.shared_runs & 8 >> run) {
      for (int i = band; i < end; ++i) channel.factors[i][lane] = channel.factors[i][lane - 1];
    } else if (width) {
      // Some encoders leave the widths set in a granule that has no bits at all.
      if (bit + width * lengths[run] > granule.end_bit) {
        bit = granule.end_bit;
        break;
      }
      // No run is longer than 57 bits but in MPEG-2's positions, which take two loads.
      uint64_t word = bits_at(tile.main_data, bit);
      for (int i = band; i < end; ++i, bit += width, word <<= width) {
        if (i - band == 11) word = bits_at(tile.main_data, bit);
        channel.factors[i][lane] = word >> (64 - width);
      }
      for (int i = band; holds_positions && i < end; ++i) {
        full |= uint64_t{channel.factors[i][lane] + 1 == 1 << width} << i;
      }
    }
  }
  channel.full_factors[lane] = full;
  granule.first_bit = bit;
}

}  // namespace
}  // namespace fastio::mp3
