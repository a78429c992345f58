// The CELT decoder's arithmetic, compiled once per instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "audio/celt/tables.h"

namespace fastio::celt {

// A frame's bytes, and what its packet's first byte says of them.
struct CodedFrame {
  const uint8_t* data;
  uint16_t size_bytes;  // 2 to kMaxFrameBytes
  uint8_t scale, channels, bands;
};

struct Job {
  const CodedFrame* frames;
  int64_t frame_count;
  int decimation;       // kClockRate over the rate of the output
  int64_t skip, count;  // at the rate of the output; the frames cover both
  int outputs;
  float mix[2][2];  // what each output takes of the left and the right channel
  bool may_invert;  // RFC 8251, section 10: a mono stream's channels are never opposed
  float* out[2];
  uint32_t* final_ranges;  // for each frame, or null
};

struct Kernel {
  size_t memory_bytes;
  // `memory` is aligned to a cache line, and need not be initialised.
  void (*decode)(const Tables& tables, const Job& job, void* memory);
};

extern const Kernel kBaselineKernel, kAvx2Kernel;

}  // namespace fastio::celt
