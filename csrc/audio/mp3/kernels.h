// The arithmetic of Layer III, compiled once per instruction set. It works on tiles: a granule in
// each SIMD lane, from the Huffman codes to the synthesis. No lane's result depends on its place,
// so a segment is bit-identical to that part of the whole.
#pragma once

#include <cstdint>

#include "audio/mp3/tables.h"

namespace fastio::mp3 {

constexpr int kMaxLanes = 8;
constexpr int kMaxSideInfoBytes = 32;
// Lanes that have finished read on until the last has, and what they find is ignored.
constexpr int kDataPaddingBytes = 2048;

struct Format {
  int rate_index;  // 0 to 2 are MPEG-1, with two granules in a frame
  int channels;
};

struct Frame {
  uint8_t side_info[kMaxSideInfoBytes + 8];  // all zero for a silent frame
  bool has_mid_side, has_intensity;
  int first_byte, end_byte;  // of what it may use of the main data
};

struct Tile {
  Format format;
  const Frame* frames;  // enough for every lane
  const uint8_t* main_data;
  int subbands;  // the higher ones are taken as silent
  int channel;   // as in AudioReader::read
  float* out[2];
};

struct Kernel {
  int lanes;
  int state_bytes;
  // `state` is aligned to a cache line, and carries the filters' memory from tile to tile.
  void (*reset)(void* state);
  // Writes lanes * kGranuleSamples samples. Returns -1, or the number of an impossible frame.
  int (*decode)(const Tables& tables, const Tile& tile, void* state);
};

extern const Kernel kBaselineKernel, kAvx2Kernel;

}  // namespace fastio::mp3
