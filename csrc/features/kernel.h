// The fused kernel: one clip, a tile of frames at a time, to every output that shares its spectrum.
// Each kernel_LEVEL.cpp compiles it for one instruction set.
#pragma once

#include "features/spectrum.h"
#include "features/writing.h"

namespace fastio {
namespace {

// Where each part of the scratch memory starts, in vectors.
struct ScratchLayout {
  int64_t fft_slots, spectrum, frames, rows, samples, spare, tiles[kMaxHeads];
  int64_t total = 0;

  ScratchLayout(const KernelPlan& plan, int64_t computed_frames) {
    const int bins = plan.spectrum.n_fft / 2 + 1;
    int widest = 0;
    fft_slots = reserve(2 * plan.fft.slot_count);
    spectrum = reserve(bins);
    frames = reserve(plan.prepares_frames ? plan.spectrum.window_length : 0);
    rows = reserve(plan.rows.count * plan.rows.vectors[kWidthIndex]);
    samples = reserve(tiles_of(tile_span_samples(plan)));
    for (int index = 0; index < plan.head_count; ++index) {
      const HeadPlan& head = plan.heads[index];
      const int64_t held = needs_whole_clip(head.settings) ? computed_frames : kChunkFrames;
      reserve(kHistoryTiles * tile_stride(head));
      tiles[index] = reserve(tiles_of(held) * tile_stride(head));
      widest = larger(widest, head.output_bins);
    }
    spare = reserve(2 * widest);
  }

  static int64_t tile_stride(const HeadPlan& head) { return head.input_bins + 1; }

  int64_t reserve(int64_t vectors) {
    constexpr int kLineVectors = kLineFloats / kLanes;
    const int64_t start = total;
    total += (vectors + kLineVectors - 1) / kLineVectors * kLineVectors;
    return start;
  }
};

size_t scratch_bytes(const KernelPlan& plan, int64_t computed_frames) {
  return ScratchLayout(plan, computed_frames).total * sizeof(Vec);
}

// A head whose tiles can take the spectrum as it is computed, which saves copying it; or -1.
int find_linear_head(const KernelPlan& plan) {
  for (int index = 0; index < plan.head_count; ++index) {
    const HeadSettings& settings = plan.heads[index].settings;
    if (!settings.mel_count && settings.log_scale == 0) return index;
  }
  return -1;
}

bool run(const KernelPlan& plan, const KernelClip& clip, const HeadOutput* outputs, void* memory) {
  const ScratchLayout layout(plan, clip.computed_frames);
  Vec* const scratch = static_cast<Vec*>(memory);
  float* const sample_buffer = reinterpret_cast<float*>(scratch + layout.samples);
  const int linear_head = find_linear_head(plan);

  Vec zero_if_finite = {};
  Tiles tiles[kMaxHeads];
  int64_t frames_written[kMaxHeads] = {};
  for (int index = 0; index < plan.head_count; ++index) {
    tiles[index] = {scratch + layout.tiles[index], ScratchLayout::tile_stride(plan.heads[index])};
  }
  for (int64_t frame = 0; frame < clip.computed_frames; frame += kLanes) {
    const auto tile_of = [&](int index) {
      return tiles[index][(frame - frames_written[index]) / kLanes];
    };
    const RowFeed feed = feed_rows(plan, clip, frame, sample_buffer, scratch + layout.rows);
    const uintptr_t upcoming =
        address_of_tile(plan, clip, frame + plan.rows.vectors[kWidthIndex] * kLanes);
    Vec* spectrum = linear_head < 0 ? scratch + layout.spectrum : tile_of(linear_head);
    const Vec energy =
        compute_spectrum(plan, feed, scratch + layout.frames, scratch + layout.fft_slots, spectrum);
    zero_if_finite += spectrum[0] * 0;  // Every sample of a frame reaches its first bin.
    for (int index = 0; index < plan.head_count; ++index) {
      compress_spectrum(plan.heads[index], spectrum, tile_of(index), upcoming);
      tile_of(index)[plan.heads[index].input_bins] = energy;
    }

    const int64_t end = smaller(frame + kLanes, clip.computed_frames);
    for (int index = 0; index < plan.head_count; ++index) {
      const HeadPlan& head = plan.heads[index];
      const int64_t held = end - frames_written[index];
      const bool chunk_full = held == kChunkFrames && !needs_whole_clip(head.settings);
      if (!chunk_full && end < clip.computed_frames) continue;
      finish_tiles(head, tiles[index], held, scratch + layout.spare);
      write_tiles(head, tiles[index], frames_written[index], held, clip, outputs[index]);
      frames_written[index] = end;
      if (end == clip.computed_frames) continue;
      __builtin_memcpy(tiles[index][-kHistoryTiles], tiles[index][held / kLanes - kHistoryTiles],
                       kHistoryTiles * tiles[index].stride * sizeof(Vec));
    }
  }
  finish_streaming();
  return sum_lanes(zero_if_finite) == 0;
}

// As integers, magnitudes keep their order, NaN comes out on top, and the loop vectorises.
float peak(const float* samples, int64_t count) {
  int32_t highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    int32_t bits;
    __builtin_memcpy(&bits, samples + i, sizeof bits);
    highest = larger(highest, bits & 0x7FFFFFFF);
  }
  float magnitude;
  __builtin_memcpy(&magnitude, &highest, sizeof magnitude);
  return magnitude;
}

constexpr Kernel kThisKernel = {scratch_bytes, run, stream_copy, peak};

}  // namespace
}  // namespace fastio
