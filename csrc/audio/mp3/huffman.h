// Huffman codes to spectral lines. Only the search for where each code ends is serial, and the
// lanes take turns at it, so that their chains of look-ups overlap. Tables are chosen, and signs,
// linbits and gains applied, in vectors; so hardly a branch depends on the data.
#pragma once

#include "audio/mp3/side_info.h"

namespace fastio::mp3 {
namespace {

constexpr int kSubbandPairs = kSlots / 2;
// An entry whose code no granule has room for.
constexpr int32_t kEndless = 1 << 30;

// A pair of lines is first an entry and the bits that end its code, and then two values.
union Spectrum {
  struct {
    uint32_t entries[kLanes], bits[kLanes];
  } pairs[kGranuleSamples / 2 + 1];
  Vec lines[kGranuleSamples];
};

template <typename Field>
FASTIO_INLINE IntVec of_each(const Channel& channel, Field field) {
  IntVec v;
  FASTIO_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = field(channel.granules[lane]);
  return v;
}
#define FASTIO_OF_EACH(expression) \
  of_each(channel, [&](const Granule& granule) FASTIO_INLINE_LAMBDA { return expression; })

FASTIO_INLINE uint64_t rotate_left(uint64_t word, uint32_t count) {
  return word << (count & 63) | word >> (-count & 63);
}

// Finds the codes of the first `subbands`, or of fewer if every lane ends. Returns how many.
int find_codes(const Tables& tables, const uint8_t* data, const Channel& channel, int subbands,
               Spectrum& spectrum) {
  constexpr int kSteps = 57 / kMaxDirectBits;
  const int32_t* const entries = tables.entries;
  IntVec region_ends[3], region_selectors[3], quad_selectors[2];
  for (int i = 0; i < 3; ++i) {
    region_ends[i] = FASTIO_OF_EACH(granule.region_ends[i]);
    region_selectors[i] = FASTIO_OF_EACH(tables.pair_selectors[granule.tables[i]]);
  }
  for (int i = 0; i < 2; ++i) {
    quad_selectors[i] =
        FASTIO_OF_EACH(tables.quad_selectors[granule.quad_table][(granule.region_ends[2] + i) % 2]);
  }
  uint32_t positions[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) positions[lane] = channel.granules[lane].first_bit;

  int subband = 0;
  for (; subband < subbands; ++subband) {
    int32_t unfinished = 0;
    FASTIO_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      unfinished |= positions[lane] - channel.granules[lane].end_bit;
    }
    if (unfinished >= 0) break;

    const int first_pair = subband * kSubbandPairs;
    alignas(64) uint32_t selectors[kSubbandPairs][kLanes];
    for (int i = 0; i < kSubbandPairs; ++i) {
      const int pair = first_pair + i;
      IntVec chosen = quad_selectors[pair % 2];
      for (int r = 2; r >= 0; --r) chosen = pair < region_ends[r] ? region_selectors[r] : chosen;
      __builtin_memcpy(selectors[i], &chosen, sizeof chosen);
    }
    FASTIO_KEEP_LOOP
    for (int i = 0; i < kSubbandPairs; i += kSteps) {
      auto* const pairs = spectrum.pairs + first_pair + i;
      FASTIO_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        uint32_t bit = positions[lane];
        uint64_t word = bits_at(data, bit);
        FASTIO_UNROLL
        for (int step = 0; step < kSteps; ++step) {
          const uint64_t selector = selectors[i + step][lane];
          int32_t found = entries[selector + (word >> (selector & 63))];
          const bool is_link = __builtin_expect(found < 0, false);
          if (is_link) {
            word = bits_at(data, bit);
            found = entries[(found >> 8 & 0xFFFFF) + (word << kLookupBits >> (found & 63))];
          }
          word = rotate_left(word, found);
          pairs[step].entries[lane] = found, pairs[step].bits[lane] = word;
          bit += found & 0xFF;
          if (is_link) word = bits_at(data, bit);
        }
        positions[lane] = bit;
      }
    }
  }
  // This drops half a quadruple at the very end.
  for (uint32_t& beyond : spectrum.pairs[subband * kSubbandPairs].entries) beyond = kEndless;
  return subband;
}

FASTIO_INLINE Vec gain_factors(IntVec gains) {
  static constexpr float kSteps[8] = {1, 1.189207115f, 1.414213562f, 1.681792831f};
  return (Vec)((IntVec)gather_of_8(kSteps, gains & 3) + (gains >> 2) * (1 << 23));
}

// Turns the codes of `subbands` into values, and scales those of long blocks.
FASTIO_NOINLINE void requantize(const Tables& tables, const Bands& bands, const Channel& channel,
                                int subbands, Spectrum& spectrum) {
  const IntVec is_long = FASTIO_OF_EACH(-(granule.kind == kLong));
  const IntVec gains = FASTIO_OF_EACH(granule.gain);
  const IntVec shifts = FASTIO_OF_EACH(granule.factor_shift);
  const IntVec has_preemphasis = FASTIO_OF_EACH(-granule.has_preemphasis);
  IntVec bits_left = FASTIO_OF_EACH(granule.end_bit - granule.first_bit);
  int big_pairs = 0;
  for (const Granule& g : channel.granules) big_pairs = larger(big_pairs, g.region_ends[2]);

  const int pair_count = subbands * kSubbandPairs;
  for (int band = 0, pair = 0; pair < pair_count; ++band) {
    const IntVec factors =
        load_ints(channel.factors[band]) + (has_preemphasis & standard::kPreemphasis[band]);
    const Vec band_gain = gain_factors(is_long & (gains - (factors << shifts)));
    for (const int end = smaller(bands.edges[band + 1] / 2, pair_count); pair < end; ++pair) {
      const auto &here = spectrum.pairs[pair], &next = spectrum.pairs[pair + 1];
      const IntVec found = load_ints(here.entries), length = found & 0xFF;
      const IntVec shares_next = length == 0;
      const BitsVec bits = (BitsVec)(shares_next ? load_ints(next.bits) : load_ints(here.bits));
      bits_left -= length;
      const IntVec is_beyond =
          (shares_next & load_ints(next.entries) & (kEndless | 0xFF)) > bits_left;
      const Vec gain = keep_where(~is_beyond, band_gain);

      IntVec x = found >> entry::kX & 15, y = found >> entry::kY & 15;
      const BitsVec x_bits = bits >> (BitsVec)(found >> entry::kSignOfX & 31);
      const BitsVec y_bits = bits >> (BitsVec)(found >> entry::kSignOfY & 31);
      Vec x_size, y_size;
      if (pair >= big_pairs) {
        x_size = to_float(x), y_size = to_float(y);
      } else if (!any((x | y) > 7)) {
        x_size = gather_of_8(tables.magnitudes, x), y_size = gather_of_8(tables.magnitudes, y);
      } else {
        const IntVec linbits_mask = (1 << (found >> entry::kLinbits)) - 1;
        x += (x == 15) & linbits_mask & (IntVec)(x_bits >> 1);
        y += (y == 15) & linbits_mask & (IntVec)(y_bits >> 1);
        x_size = gather(tables.magnitudes, x), y_size = gather(tables.magnitudes, y);
      }
      spectrum.lines[2 * pair] = (Vec)((BitsVec)(x_size * gain) | x_bits << 31);
      spectrum.lines[2 * pair + 1] = (Vec)((BitsVec)(y_size * gain) | y_bits << 31);
    }
  }
}

// The bands of short blocks have other edges, so their lanes are scaled one by one.
FASTIO_NOINLINE void scale_short_lane(const Bands& bands, const Channel& channel, int lane,
                                      int lines, Spectrum& spectrum) {
  const Granule& granule = channel.granules[lane];
  for (int band = 0; band < bands.count && bands.edges[band] < lines; ++band) {
    const int window = (band - bands.long_count) % 3;
    const int gain = granule.gain + (band < bands.long_count ? 0 : granule.window_gains[window]) -
                     (channel.factors[band][lane] << granule.factor_shift);
    const float factor = gain_factors(IntVec{} + gain)[0];
    for (int i = bands.edges[band]; i < smaller<int>(bands.edges[band + 1], lines); ++i) {
      spectrum.lines[i][lane] *= factor;
    }
  }
}

}  // namespace
}  // namespace fastio::mp3
