// Waveforms and features to a store's payloads and back. The readers throw DamageError.
#pragma once

#include "cache/store.h"

namespace fastio {

// One row of a padded batch.
struct FrameRow {
  float* values;
  int64_t width;   // frames, with the padding
  int64_t frames;  // without it
  int bins;
  bool time_major;
  float pad_value;
};

// Lossless: 16-bit if that holds the samples exactly, else float32.
void write_waveform(Store& store, const SourceKey& key, const float* samples, int64_t count);
// The entry's samples, valid until `scratch` is used again.
const float* read_waveform(Store& store, const Entry& entry, Scratch& scratch);
// Writes `count` of them, from `first` on.
void read_waveform_span(Store&, const Entry&, int64_t first, int64_t count, float* out);

// Gives the row the values that a later read will have. Does nothing if one would overflow.
bool round_to_float16(const FrameRow& row);
void write_frames(Store& store, const SourceKey& key, int64_t samples, const FrameRow& row,
                  bool float16);
// Fills the row, with its padding.
void read_frames(Store& store, const Entry& entry, const FrameRow& row);

}  // namespace fastio
