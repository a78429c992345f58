// From a clip's samples to frames, one per lane.
#pragma once

#include "features/plan.h"
#include "features/vector.h"

namespace fastio {
namespace {

// Rows are transposed four at a time, so up to three samples past those that a frame has.
int64_t tile_span_samples(const KernelPlan& plan) {
  return int64_t{kLanes - 1} * plan.spectrum.hop_length + plan.rows.count;
}

// The sample that an index outside [0, length) stands for, or -1 for a zero. Reflection repeats, so
// a clip shorter than its padding has a defined result.
int64_t fold_index(int64_t index, int64_t length, Edge edge) {
  if (edge == Edge::kZero) return -1;
  const int64_t repeats_end = edge == Edge::kSymmetric;
  if (length == 1) return 0;
  while (index < 0 || index >= length) {
    index = index < 0 ? -index - repeats_end : 2 * length - 2 + repeats_end - index;
  }
  return index;
}

// The first hop of each frame of the tile that starts at `first_frame`: in the clip itself where
// that is possible, or else prepared in `buffer`.
const float* tile_samples(const KernelPlan& plan, const KernelClip& clip, int64_t first_frame,
                          float* __restrict buffer) {
  const SpectrumSettings& settings = plan.spectrum;
  const int64_t start = first_frame * settings.hop_length - settings.left_pad;
  const int64_t span = tile_span_samples(plan);
  const float* samples = clip.samples;
  const float bias = clip.bias, gain = clip.gain, preemphasis = settings.signal_preemphasis;
  const bool unchanged = bias == 0 && gain == 1 && preemphasis == 0;
  if (unchanged && start >= 0 && start + span <= clip.sample_count) return samples + start;

  const auto emphasised = [&](int64_t index) {
    return (samples[index] - bias) * gain - preemphasis * ((samples[index - 1] - bias) * gain);
  };
  const auto anywhere = [&](int64_t index) {
    if (index < 0 || index >= clip.padded_samples) {
      index = fold_index(index, clip.padded_samples, settings.edge);
    }
    if (index < 0 || index >= clip.sample_count) return 0.0f;
    return index == 0 ? (samples[0] - bias) * gain : emphasised(index);
  };
  const int64_t last_frame_start = (clip.computed_frames - 1 - first_frame) * settings.hop_length;
  const int64_t used = smaller(larger<int64_t>(last_frame_start + settings.window_length, 0), span);
  const int64_t inner_begin = smaller(larger<int64_t>(1 - start, 0), used);
  const int64_t inner_end = larger(smaller(clip.sample_count - start, used), inner_begin);
  // Where one reflection is enough, `i` stands for sample `axis - i`, and the loop vectorises.
  const auto fill_edge = [&](int64_t begin, int64_t end, int64_t axis) {
    const int64_t first = smaller(larger(begin, axis - clip.sample_count + 1), end);
    const int64_t last = larger(smaller(end, axis), first);
    for (int64_t i = begin; i < first; ++i) buffer[i] = anywhere(start + i);
    if (settings.edge == Edge::kZero) {
      for (int64_t i = first; i < last; ++i) buffer[i] = 0;
    } else {
      for (int64_t i = first; i < last; ++i) buffer[i] = emphasised(axis - i);
    }
    for (int64_t i = last; i < end; ++i) buffer[i] = anywhere(start + i);
  };
  const int64_t repeats_end = settings.edge == Edge::kSymmetric;
  fill_edge(0, inner_begin, -repeats_end - start);
  for (int64_t i = inner_begin; i < inner_end; ++i) buffer[i] = emphasised(start + i);
  fill_edge(inner_end, used, 2 * clip.padded_samples - 2 + repeats_end - start);
  for (int64_t i = used; i < span; ++i) buffer[i] = 0;
  return buffer;
}

// Moves each row on by a vector, and puts a tile's samples at its end.
struct RowFeed {
  const float* samples;
  int64_t hop_length;
  Vec* rows;
  const int *next, *end;
  // The next tile's samples, which are read in an order that the CPU's prefetcher cannot follow.
  uintptr_t upcoming;

  FASTIO_INLINE void advance_quad(int64_t vectors, int64_t hop) {
    const int64_t first = *next++;
    Vec quad[4];
    const float* const at = samples + first;
    for (int i = 0; i < 4; ++i) quad[i] = load_quads(at + i * hop, 4 * hop);
    transpose_quads(quad);
    Vec* row = rows + first * vectors;
    for (int i = 0; i < 4; ++i, row += vectors) {
      for (int64_t kept = 1; kept < vectors; ++kept) row[kept - 1] = row[kept];
      row[vectors - 1] = quad[i];
    }
    for (int line = 0; line < kLanes / 4; ++line, upcoming += kLineFloats * sizeof(float)) {
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, kIntoL2);
    }
  }

  // What is left to the first pass always has rows of two vectors.
  FASTIO_INLINE void step(int64_t hop) {
    if (next < end) advance_quad(2, hop);
  }
};

// For prefetching only, since it may lie outside the clip.
uintptr_t address_of_tile(const KernelPlan& plan, const KernelClip& clip, int64_t first_frame) {
  const int64_t sample = first_frame * plan.spectrum.hop_length - plan.spectrum.left_pad;
  return reinterpret_cast<uintptr_t>(clip.samples) + sample * sizeof(float);
}

// Starts making `rows` hold the tile at `frame`, given the one before it unless it is the first.
RowFeed feed_rows(const KernelPlan& plan, const KernelClip& clip, int64_t frame, float* buffer,
                  Vec* rows) {
  const int64_t vectors = plan.rows.vectors[kWidthIndex], hop = plan.spectrum.hop_length;
  const int* const order = plan.rows.quad_order;
  for (int64_t last = frame + (vectors - 1) * kLanes, tile = frame ? last : 0;; tile += kLanes) {
    RowFeed feed = {
        tile_samples(plan, clip, tile, buffer),    hop, rows, order, order + plan.rows.count / 4,
        address_of_tile(plan, clip, tile + kLanes)};
    if (vectors == 2) {
      const int* const ready = tile == last ? order + plan.rows.quads_ahead : feed.end;
      while (feed.next < ready) feed.advance_quad(2, hop);
    } else {
      while (feed.next < feed.end) feed.advance_quad(vectors, hop);
    }
    if (tile == last) return feed;
  }
}

// Kaldi's steps within each frame. Returns the frames' energy.
Vec prepare_frames(const KernelPlan& plan, const Vec* rows, Vec* __restrict frames) {
  const SpectrumSettings& settings = plan.spectrum;
  const int length = settings.window_length, vectors = plan.rows.vectors[kWidthIndex];
  for (int first = 0, shift = 0; first < length; first += settings.hop_length, ++shift) {
    for (int j = 0, count = smaller(settings.hop_length, length - first); j < count; ++j) {
      frames[first + j] = load(reinterpret_cast<const float*>(rows + j * vectors) + shift);
    }
  }
  Vec sum = {};
  for (int i = 0; i + 4 <= length; i += 4) {
    sum += (frames[i] + frames[i + 1]) + (frames[i + 2] + frames[i + 3]);
  }
  for (int i = length & ~3; i < length; ++i) sum += frames[i];
  const Vec mean = settings.remove_dc ? sum / static_cast<float>(length) : Vec{};

  Vec energy = {};
  if (settings.measure_energy) {
    for (int i = 0; i < length; ++i) energy += (frames[i] - mean) * (frames[i] - mean);
  }
  const float preemphasis = settings.frame_preemphasis;
  Vec previous = frames[0] - mean;
  for (int i = 0; i < length; ++i) {
    const Vec sample = frames[i] - mean;
    frames[i] = sample - preemphasis * previous;
    previous = sample;
  }
  return energy;
}

}  // namespace
}  // namespace fastio
