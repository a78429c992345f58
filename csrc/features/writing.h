// From finished tiles to a row of the batch.
//
// A batch is far larger than the cache, so whole cache lines are streamed: an ordinary store would
// first read each line from memory, and evict the kernel's own data to do so.
#pragma once

#include "features/heads.h"

namespace fastio {
namespace {

// Tiles are written this many frames at a time, which keeps them within the L2 cache.
constexpr int kChunkFrames = 128;
// A chunk ends within a cache line. The next one writes that line, from the tiles before it.
constexpr int kHistoryTiles = kLineFloats / kLanes;

FASTIO_INLINE int floats_into_line(const float* at) {
  return reinterpret_cast<uintptr_t>(at) / sizeof(float) % kLineFloats;
}

FASTIO_INLINE void stream_lines(const float* from, int64_t count, float* aligned) {
  for (int64_t i = 0; i < count; i += kLanes) stream(load(from + i), aligned + i);
}

FASTIO_INLINE void stream_floats(const float* __restrict from, int64_t count, float* to) {
  const int64_t head = smaller<int64_t>(count, -floats_into_line(to) & (kLineFloats - 1));
  const int64_t body = (count - head) / kLineFloats * kLineFloats, tail = count - head - body;
  if (head) __builtin_memcpy(to, from, head * sizeof(float));
  stream_lines(from + head, body, to + head);
  if (tail) __builtin_memcpy(to + head + body, from + head + body, tail * sizeof(float));
}

void stream_copy(const float* from, int64_t count, float* to) {
  stream_floats(from, count, to);
  finish_streaming();
}

FASTIO_INLINE void fill(float value, float* from, float* to) {
  for (; from < to; ++from) *from = value;
}

// Rows are laid out straight a few bins at a time, since a load that straddles two fresh stores
// stalls until they retire.
constexpr int kBinsAtOnce = 8;

void write_bins_first(const HeadPlan& head, Tiles tiles, int64_t first_frame, int64_t frames,
                      const KernelClip& clip, HeadOutput output) {
  const bool is_first = first_frame == 0, is_last = first_frame + frames == clip.computed_frames;
  alignas(64) float rows[kBinsAtOnce][kLineFloats + kChunkFrames];
  for (int first_bin = 0; first_bin < head.output_bins; first_bin += kBinsAtOnce) {
    const int bins = smaller(kBinsAtOnce, head.output_bins - first_bin);
    for (int64_t tile = is_first ? 0 : -kHistoryTiles; tile < tiles_of(frames); ++tile) {
      const Vec* values = tiles[tile] + first_bin;
      for (int i = 0; i < bins; ++i) store(values[i], rows[i] + kLineFloats + tile * kLanes);
    }
    for (int i = 0; i < bins; ++i) {
      float* const row = output.values + (first_bin + i) * output.width;
      const float* values = rows[i] + kLineFloats;
      const int overhang = floats_into_line(row + first_frame);
      const int64_t begin = is_first ? 0 : -overhang, end = is_last ? frames : frames - overhang;
      stream_floats(values + begin, end - begin, row + first_frame + begin);
      if (!is_last) continue;
      fill(values[frames - 1], row + clip.computed_frames, row + clip.frames);
      fill(head.settings.pad_value, row + clip.frames, row + output.width);
    }
  }
}

// Without streaming. That also suits a clip of one chunk, most of whose lines would be partial.
void write_into_cache(const HeadPlan& head, Tiles tiles, int64_t first_frame, int64_t frames,
                      const KernelClip& clip, HeadOutput output) {
  const int64_t bins = head.output_bins, end_frame = first_frame + frames;
  const bool pads = end_frame == clip.computed_frames && end_frame < output.width;
  for (int64_t bin = 0; bin < bins; ++bin) {
    float* const row = output.values + bin * output.width;
    float* const to = row + first_frame;
    // Spare lanes may land on the next row only if that is yet to be written.
    const int64_t room = first_frame ? output.width - first_frame : (bins - bin) * output.width;
    const int64_t whole_tiles = smaller(tiles_of(frames), room / kLanes);
    for (int64_t tile = 0; tile < whole_tiles; ++tile) store(tiles[tile][bin], to + tile * kLanes);
    for (int64_t frame = whole_tiles * kLanes; frame < frames; ++frame) {
      to[frame] = tiles[whole_tiles][bin][frame % kLanes];
    }
    if (!pads) continue;
    fill(row[end_frame - 1], row + end_frame, row + clip.frames);
    fill(head.settings.pad_value, row + clip.frames, row + output.width);
  }
}

void write_time_major(const HeadPlan& head, Tiles tiles, int64_t first_frame, int64_t frames,
                      const KernelClip& clip, HeadOutput output) {
  const int64_t bins = head.output_bins;
  for (int64_t tile = 0; tile < tiles_of(frames); ++tile) {
    const Vec* values = tiles[tile];
    float* to = output.values + (first_frame + tile * kLanes) * bins;
    const int64_t lanes = smaller<int64_t>(kLanes, frames - tile * kLanes);
    int64_t bin = 0;
    for (; lanes == kLanes && bin + 4 <= bins; bin += 4) {
      Vec quad[4] = {values[bin], values[bin + 1], values[bin + 2], values[bin + 3]};
      transpose_quads(quad);
      for (int i = 0; i < 4; ++i) store_quads(quad[i], to + i * bins + bin, 4 * bins);
    }
    for (; bin < bins; ++bin) {
      for (int lane = 0; lane < lanes; ++lane) to[lane * bins + bin] = values[bin][lane];
    }
  }
  if (first_frame + frames < clip.computed_frames) return;
  const float* last = output.values + (clip.computed_frames - 1) * bins;
  for (int64_t frame = clip.computed_frames; frame < clip.frames; ++frame) {
    __builtin_memcpy(output.values + frame * bins, last, bins * sizeof(float));
  }
  fill(head.settings.pad_value, output.values + clip.frames * bins,
       output.values + output.width * bins);
}

// Writes `frames` frames and, after the clip's last one, the padding.
void write_tiles(const HeadPlan& head, Tiles tiles, int64_t first_frame, int64_t frames,
                 const KernelClip& clip, HeadOutput output) {
  const bool streams = clip.computed_frames > kChunkFrames && !output.stays_in_cache;
  const auto write_rows = streams ? write_bins_first : write_into_cache;
  const auto write = head.settings.time_major ? write_time_major : write_rows;
  for (int64_t done = 0; done < frames; done += kChunkFrames) {
    write(head, Tiles{tiles[done / kLanes], tiles.stride}, first_frame + done,
          smaller<int64_t>(kChunkFrames, frames - done), clip, output);
  }
}

}  // namespace
}  // namespace fastio
