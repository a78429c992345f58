// The arithmetic of FLAC, compiled once per instruction set. A subframe is first parsed into
// residuals; then several are predicted at once, one per SIMD lane, as each is a serial recurrence.
#pragma once

#include <cstdint>

#include "audio/flac_header.h"

namespace fastio::flac {

constexpr int kMaxOrder = 32;
// Zeros that must follow the input, so that the bit reader's inner loop needs no bounds check.
constexpr int kInputPaddingBytes = 64;
// Values after a row's last that the kernels may overwrite.
constexpr int kRowPadding = 16;
// Where `predict` splits the samples of a subframe that needs it.
constexpr int kSplitBits = 12;

// One channel of one frame.
struct Subframe {
  int32_t* row;
  int samples;
  bool is_pending;   // the row holds zigzag-coded residuals, and `predict` has yet to run
  bool needs_split;  // its prediction may not fit in 32 bits
  int bits;          // without the wasted ones
  int wasted_bits;
  int order;
  int shift;
  int32_t coefficients[kMaxOrder];
};

constexpr int64_t kRanOut = -1, kMalformed = -2;

struct Kernels {
  // Fills a subframe per channel, given their rows. `wide_row` is scratch space for one row.
  // Returns the frame's size in bytes with its checksum, or kRanOut or kMalformed.
  int64_t (*parse_frame)(const FrameHeader& header, const uint8_t* frame, int64_t available_bytes,
                         Subframe* subframes, int64_t* wide_row);
  // Every row must have room for the longest of them.
  void (*predict)(Subframe* subframes, int count);
  // Writes `count` of a predicted frame's samples from `first` on, as AudioReader::read does.
  void (*write_frame)(const FrameHeader& header, const Subframe* subframes, int first, int count,
                      int channel, float* out, int64_t out_stride);
};

extern const Kernels kBaselineKernels, kAvx2Kernels;

}  // namespace fastio::flac
