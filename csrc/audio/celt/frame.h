// A frame once it is parsed: all that is needed to rebuild its spectrum, but none of it rebuilt.
#pragma once

#include "audio/celt/kernels.h"
#include "features/vector.h"

namespace fastio::celt {
namespace {

constexpr int kMaxLogBlocks = 4;
// A band is halved at most four times.
constexpr int kMaxFrameLeaves = 2 * kBands * 16;
// The room for one channel's shapes. Vectors may reach past a band's end.
constexpr int kShapeFloats = kMaxCodedBins + 16;

struct PitchFilter {
  float gain = 0;
  int period = kMinPeriod, tapset = 0;
};

// A part of a band that is not halved further.
struct Leaf {
  uint32_t index;  // in its codebook
  float gain;
  uint32_t at;  // in the tile's shapes
  uint8_t bins, pulses;
  uint8_t log_blocks, first_block;  // the blocks in time that it is divided into
  uint8_t spread;
  uint8_t kind;            // leaves of one kind can share a vector; 0 if it has no pulses
  uint16_t filled_blocks;  // a bit for each that has a pulse, once those are decoded
};

constexpr int kLeafKinds = 1 + kLeafSizes * (kMaxLogBlocks + 1);

// How the two shapes of a band make its left and right channel.
enum class Coupling : uint8_t {
  kSeparate,
  kMidSide,
  // In a band of two bins, only one shape is coded, and the other is at a right angle to it.
  kOnlyMid,
  kOnlySide,
};

struct Band {
  Leaf *begin[2], *end[2];  // for each shape
  float mid, side;
  float turn;  // 1 or -1: the direction of that right angle
  Coupling coupling;
  bool is_inverted;  // the right channel
  bool may_fill;     // whether parts without pulses get a copy of lower bins, or noise
  int8_t resolution_change;
  uint8_t fold_end;  // the band below which that copy is taken
};

struct Frame {
  int scale, channels;
  int band_count;  // of those to rebuild; 0 if it is silent
  int spread;
  int intensity_band;  // from here on, the channels share one shape
  bool is_transient, is_dual, fills_collapsed;
  uint32_t seed;
  PitchFilter pitch;
  float energies[2][kBandSlots];
  float collapse_levels[2][kBandSlots];  // of the noise for blocks that got nothing
  Band bands[kBands];
};

// How a band's blocks in time are joined or divided before it is coded: by rounds of sums and
// differences, the first between bins 2^first_haar_step apart.
struct Resolution {
  int joins, divisions, first_haar_step, log_blocks;

  FASTIO_INLINE Resolution(const Frame& frame, int band) {
    const int change = frame.bands[band].resolution_change;
    const int frame_log_blocks = frame.is_transient ? frame.scale : 0;
    const int block_bins = kBandWidths[band] << (frame.scale - frame_log_blocks);
    joins = larger(change, 0);
    divisions = smaller(larger(-change, 0), __builtin_ctz(block_bins));
    first_haar_step = joins ? 0 : frame_log_blocks;
    log_blocks = frame_log_blocks - joins + divisions;
  }

  FASTIO_INLINE int haar_steps() const { return joins + divisions; }
};

}  // namespace
}  // namespace fastio::celt
