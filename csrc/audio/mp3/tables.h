// What the kernels look up, worked out once from the standard's tables.
#pragma once

#include <cstdint>

namespace fastio::mp3 {

constexpr int kSubbands = 32, kSlots = 18;  // a slot is one sample of every subband
constexpr int kGranuleSamples = kSubbands * kSlots;

enum BlockKind { kLong, kShort, kMixed };

// The scale factor bands of a block, in the file's order. A short band comes once for each window.
struct Bands {
  static constexpr int kMost = 39;

  int count, long_count;
  int16_t edges[kMost + 1];
  // Where each line goes, so that line i of window w is at 3i + w.
  int16_t places[kGranuleSamples];
};

// The first bits of a Huffman code look up an entry, which tells how to read two values from the
// last 32 bits of that code, its signs and its linbits. These are the lowest bits of its fields.
// A quadruple is looked up twice: its first half takes no bits, and shares those of the second.
namespace entry {
constexpr int kLength = 0, kX = 8, kY = 12, kSignOfX = 16, kSignOfY = 21, kLinbits = 26;
// A negative entry is a link: (offset << 8 | 64 - bits) of a table for the bits that follow.
constexpr int kLink = 31;
}  // namespace entry

// No table looks at more bits than this, and only those that look at as many have links.
constexpr int kLookupBits = 10;
// What is longer lies behind a link, so that three pairs fit in one 57-bit load.
constexpr int kMaxDirectBits = 19;
constexpr int kMaxMagnitude = 15 + 8191;

struct Rotation {
  float cos, sin;
};

struct Tables {
  // A selector is the offset of a table in `entries`, placed so that its low six bits are also
  // the shift that leaves the table's index of a 64-bit word.
  const int32_t* entries;
  int32_t pair_selectors[32];
  int32_t quad_selectors[2][2];  // by table and half

  Bands bands[9][3];  // by sample rate and BlockKind
  float magnitudes[kMaxMagnitude + 1];
  float intensity_shares[7];  // MPEG-1: the left channel's at each position

  Rotation alias_butterflies[8];
  Rotation before_fft[9], after_fft[9];
  float long_windows[4][2 * kSlots];  // by block type
  float short_window[12];
  float short_cosines[6][6];
  float dct_factors[32];  // those of a transform of 2n points start at n

  // Sample j + 1 of a slot, and sample 31 - j, take tap k from the slot that is k earlier.
  alignas(64) float rising_taps[16][16], falling_taps[16][16];
  float first_taps[16];  // sample 0's
};

const Tables& tables();

}  // namespace fastio::mp3
