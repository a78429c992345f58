// SpecAugment. Its draws and its warp's taps are apart, so that a device can apply the same.
#pragma once

#include "cache/payloads.h"

namespace fastio {

// As fastio/augment/spec_augment.py describes them.
struct MaskSettings {
  double p;
  int64_t time_warp, freq_masks, time_masks;
  double freq_width, time_width;
  bool is_time_width_relative;
  double max_time_fraction;  // negative for none
  double fill;               // NaN for the row's mean
};

// Writes pairs: one of a frame and where it moves to, and a start and an end for each mask.
// The two of a pair are equal where nothing changes.
void draw_masks(const MaskSettings&, uint64_t key, int64_t frames, int bins, int64_t* warp,
                int64_t* bin_spans, int64_t* frame_spans);

constexpr int kWarpTaps = 4;

// Writes, for each warped frame, the kWarpTaps frames that make it up and their weights.
void warp_taps(int64_t frames, const int64_t* warp, int64_t* sources, float* weights);

// Leaves the padding alone.
void mask_frames(const MaskSettings&, uint64_t key, const FrameRow& row);

}  // namespace fastio
