// What follows from the standard's formulas, worked out once. Plain data, so that the kernels
// instantiate no library templates.
#pragma once

#include "audio/block_fft.h"
#include "audio/celt/standard.h"

namespace fastio::celt {

constexpr int kMaxLanes = 8;
// The sizes that a band or a part of one can have.
constexpr int kLeafSizes = 22;
constexpr int kMaxLeafEighths = 287;  // more buys no more pulses
constexpr int kMaxAngleEighths = 64;
// Added to unsigned numbers, so that a signed comparison orders them.
constexpr uint32_t kSignBias = 0x80000000;

// All the vectors of one size whose magnitudes add up to `pulses`.
struct Codebook {
  uint32_t vectors;
  uint16_t eighths;
  uint16_t pulses;
};

struct CodebooksOfSize {
  int split_eighths;  // with more than this, a vector is coded as two halves
  Codebook books[41];
  uint8_t nearest[kMaxLeafEighths + 1];  // the book whose cost is nearest to so many eighths
};

// How a vector's length is shared between two halves or channels.
struct Angle {
  int16_t cosine, sine;  // in 1/32768
  int16_t log_tangent;   // to base 2, in 1/2048
};

// `steps + 1` angles from none to a right one.
struct AngleScale {
  uint16_t steps, first;
};

struct Transform {
  BlockFftPlan fft;
  Twiddle<float> twiddles[kLongSamples / 2];
  uint16_t slots[kLongSamples / 2];
};

struct Tables {
  // By the three bits after a range's first: the most that its first 16 can be in that eighth.
  uint16_t eighth_limits[8];
  uint8_t size_numbers[kMaxBandBins + 1];
  CodebooksOfSize codebooks[kLeafSizes];
  AngleScale angle_scales[kMaxAngleEighths + 1];
  Angle angles[3200];
  // [n][k]: of the vectors of n bins with k pulses or more, how many have a positive first bin and
  // fewer than k pulses in the others. It saturates, and has kSignBias added.
  int32_t vectors_before[kMaxBandBins + 1][kMaxPulses + 8];
  // What one to kMaxLanes steps of the noise generator come to.
  uint32_t noise_factors[kMaxLanes], noise_steps[kMaxLanes];
  float window[kOverlapSamples], reversed_window[kOverlapSamples];
  Transform transforms[kScales];
};

const Tables& tables();

}  // namespace fastio::celt
