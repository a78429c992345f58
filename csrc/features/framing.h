// From a clip's samples to windowed frames, one per lane.
#pragma once

#include "features/plan.h"
#include "features/vector.h"

namespace fastio {
namespace {

// Frames are read four samples at a time, so up to three past their end. Those have no weight.
int64_t tile_span_samples(const SpectrumSettings& settings) {
  return int64_t{kLanes - 1} * settings.hop_length + settings.window_length + 3;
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

// The samples under the tile that starts at `first_frame`: in the clip itself where that is
// possible, or else prepared in `buffer`.
const float* tile_samples(const SpectrumSettings& settings, const KernelClip& clip,
                          int64_t first_frame, float* __restrict buffer) {
  const int64_t start = first_frame * settings.hop_length - settings.left_pad;
  const int64_t span = tile_span_samples(settings);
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
  const int64_t lanes = smaller<int64_t>(kLanes, clip.computed_frames - first_frame);
  const int64_t used = (lanes - 1) * settings.hop_length + settings.window_length;
  const int64_t inner_begin = smaller(larger<int64_t>(1 - start, 0), used);
  const int64_t inner_end = larger(smaller(clip.sample_count - start, used), inner_begin);
  for (int64_t i = 0; i < inner_begin; ++i) buffer[i] = anywhere(start + i);
  for (int64_t i = inner_begin; i < inner_end; ++i) buffer[i] = emphasised(start + i);
  for (int64_t i = inner_end; i < used; ++i) buffer[i] = anywhere(start + i);
  for (int64_t i = used; i < span; ++i) buffer[i] = 0;
  return buffer;
}

// The transform reads a tile's samples in an order that the CPU's own prefetcher cannot follow.
FASTIO_INLINE void prefetch_next_tile(const SpectrumSettings& settings, const KernelClip& clip,
                                      int64_t frame) {
  const int64_t start =
      frame * settings.hop_length - settings.left_pad + tile_span_samples(settings);
  const int64_t end = smaller(start + int64_t{kLanes} * settings.hop_length, clip.sample_count);
  for (int64_t i = larger<int64_t>(start, 0); i < end; i += kLineFloats) {
    __builtin_prefetch(clip.samples + i, 0, 2);
  }
}

// Four samples of every frame, still in rows: row r holds those of lanes r, r + 4, ...
FASTIO_INLINE void load_frame_rows(const float* at, int64_t hop_length, Vec (&rows)[4]) {
  rows[0] = load_quads(at, 4 * hop_length);
  rows[1] = load_quads(at + hop_length, 4 * hop_length);
  rows[2] = load_quads(at + 2 * hop_length, 4 * hop_length);
  rows[3] = load_quads(at + 3 * hop_length, 4 * hop_length);
}

// Frames that are windowed and transposed as the transform reads them.
template <bool FillsTransform>
struct DirectFrames {
  const float* samples;
  const float* window;
  int64_t hop_length;
  int window_length;

  FASTIO_INLINE void read(int64_t first_sample, Vec (&out)[4]) const {
    if (!FillsTransform && first_sample >= window_length) {
      out[0] = out[1] = out[2] = out[3] = Vec{};
      return;
    }
    load_frame_rows(samples + first_sample, hop_length, out);
    const Vec weights = repeat_quad(window + first_sample);
    for (Vec& row : out) row *= weights;
    transpose_quads(out);
  }
};

// Frames that prepare_frames has written out.
struct PreparedFrames {
  const Vec* samples;
  const float* window;

  FASTIO_INLINE void read(int64_t first_sample, Vec (&out)[4]) const {
    for (int i = 0; i < 4; ++i) out[i] = samples[first_sample + i] * window[first_sample + i];
  }
};

// Half the lanes of prepared frames, windowed in float64.
struct WideFrames {
  const Vec* samples;
  const double* window;
  int half;

  FASTIO_INLINE void read(int64_t first_sample, WideVec (&out)[4]) const {
    for (int i = 0; i < 4; ++i) {
      const HalfVec narrow = reinterpret_cast<const HalfVec*>(samples + first_sample + i)[half];
      out[i] = __builtin_convertvector(narrow, WideVec) * window[first_sample + i];
    }
  }
};

bool needs_prepared_frames(const SpectrumSettings& settings) {
  return settings.remove_dc || settings.frame_preemphasis != 0 || settings.measure_energy ||
         settings.wide_fft;
}

// Kaldi's steps within each frame. Writes n_fft + 4 samples, and returns the frames' energy.
Vec prepare_frames(const SpectrumSettings& settings, const float* samples, Vec* __restrict frames) {
  const int length = settings.window_length;
  Vec sum = {};
  for (int first = 0; first < length; first += 4) {
    Vec quad[4];
    load_frame_rows(samples + first, settings.hop_length, quad);
    transpose_quads(quad);
    for (int i = 0; i < 4; ++i) frames[first + i] = quad[i];
    if (first + 4 <= length) sum += (quad[0] + quad[1]) + (quad[2] + quad[3]);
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
  for (int i = length; i < settings.n_fft + 4; ++i) frames[i] = Vec{};
  return energy;
}

}  // namespace
}  // namespace fastio
