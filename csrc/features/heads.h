// The steps from a spectrum to an output: mel, log, range, cepstrum and normalisation.
#pragma once

#include "features/plan.h"
#include "features/vector.h"

namespace fastio {
namespace {

// Consecutive tiles of one output. A tile has a vector per bin, then the frames' energy.
struct Tiles {
  Vec* values;
  int64_t stride;

  Vec* operator[](int64_t tile) const { return values + tile * stride; }
};

FASTIO_INLINE Vec floored(const HeadSettings& settings, Vec value) {
  return maximum(value + settings.log_add, splat(settings.log_floor));
}

// Sums are held back by loads and logarithms by arithmetic, so a group's logarithms are finished
// after the next group's sums. The samples at `upcoming` are fetched meanwhile.
template <bool TakesLog>
void project_to_mel(const HeadPlan& head, const Vec* spectrum, Vec* __restrict mel,
                    uintptr_t upcoming) {
  const HeadSettings settings = head.settings;
  const float* weights = head.mel_weights;
  const BandGroup* group = head.band_groups;
  Logarithms<kGroupBands> logarithms = {};
  const auto write = [&](int first_band, int count,
                         Vec(&values)[kGroupBands]) FASTIO_INLINE_LAMBDA {
    if (TakesLog) logarithms.finish(values);
    FASTIO_UNROLL
    for (int i = 0; i < kGroupBands; ++i) {
      if (i < count) mel[first_band + i] = TakesLog ? values[i] * settings.log_scale : values[i];
    }
  };
  Vec finished[kGroupBands];
  int band = 0;
  for (; band < settings.mel_count; band += kGroupBands, ++group) {
    Vec sums[kGroupBands] = {};
    const Vec* bins[kGroupBands];
    FASTIO_UNROLL
    for (int i = 0; i < kGroupBands; ++i, upcoming += kLineFloats * sizeof(float)) {
      bins[i] = spectrum + group->first_bins[i];
      __asm__("" : "+r"(bins[i]));  // GCC would work out one from another in every round.
      if (kLanes == 8) __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, kIntoL1);
    }
    for (int64_t bin = 0, count = group->bin_count; bin < count; ++bin, weights += kGroupBands) {
      Vec factors[kGroupBands];
      splat_each(weights, factors);
      FASTIO_UNROLL
      for (int i = 0; i < kGroupBands; ++i) sums[i] += bins[i][bin] * factors[i];
    }
    if (!TakesLog) {
      write(band, settings.mel_count - band, sums);
      continue;
    }
    if (band) write(band - kGroupBands, kGroupBands, finished);
    FASTIO_UNROLL
    for (Vec& sum : sums) sum = floored(settings, sum);
    logarithms.start(sums);
  }
  band -= kGroupBands;
  if (TakesLog) write(band, settings.mel_count - band, finished);
}

template <int Count>
FASTIO_INLINE void log_bins(const HeadSettings& settings, const Vec* from, Vec* to) {
  Vec x[Count];
  FASTIO_UNROLL
  for (int i = 0; i < Count; ++i) x[i] = floored(settings, from[i]);
  take_logarithms(x);
  FASTIO_UNROLL
  for (int i = 0; i < Count; ++i) to[i] = x[i] * settings.log_scale;
}

// The steps that precede any look at the whole clip. `tile` may be `spectrum` itself.
FASTIO_NOINLINE void compress_spectrum(const HeadPlan& head, const Vec* spectrum, Vec* tile,
                                       uintptr_t upcoming) {
  constexpr int kLogsAtOnce = 4;
  const HeadSettings settings = head.settings;
  const int bins = head.input_bins;
  if (settings.mel_count) {
    const auto project = settings.log_scale != 0 ? project_to_mel<true> : project_to_mel<false>;
    return project(head, spectrum, tile, upcoming);
  }
  int bin = 0;
  if (settings.log_scale != 0) {
    for (; bin + kLogsAtOnce <= bins; bin += kLogsAtOnce) {
      log_bins<kLogsAtOnce>(settings, spectrum + bin, tile + bin);
    }
    for (; bin < bins; ++bin) log_bins<1>(settings, spectrum + bin, tile + bin);
  } else if (spectrum != tile) {
    for (; bin < bins; ++bin) tile[bin] = spectrum[bin];
  }
}

// Makes the lanes past the last frame copies of the clip's first frame, so that they neither raise
// a maximum nor add to a sum of differences from that frame.
void neutralise_spare_lanes(Tiles tiles, int64_t frames, int bins) {
  Vec* last = tiles[tiles_of(frames) - 1];
  for (int lane = (frames - 1) % kLanes + 1; lane < kLanes; ++lane) {
    for (int bin = 0; bin < bins; ++bin) last[bin][lane] = tiles[0][bin][0];
  }
}

void limit_range(Tiles tiles, int64_t frames, int bins, float range) {
  neutralise_spare_lanes(tiles, frames, bins);
  Vec highest = tiles[0][0];
  for (int64_t tile = 0; tile < tiles_of(frames); ++tile) {
    Vec tile_highest = tiles[tile][0];
    for (int bin = 1; bin < bins; ++bin) tile_highest = maximum(tile_highest, tiles[tile][bin]);
    highest = maximum(highest, tile_highest);
  }
  float peak = highest[0];
  for (int lane = 1; lane < kLanes; ++lane) peak = larger<float>(peak, highest[lane]);
  const Vec floor = splat(peak - range);
  for (int64_t tile = 0; tile < tiles_of(frames); ++tile) {
    for (int bin = 0; bin < bins; ++bin) tiles[tile][bin] = maximum(tiles[tile][bin], floor);
  }
}

void to_cepstrum(const HeadPlan& head, Vec* tile, Vec* __restrict spare) {
  const int bins = head.input_bins;
  for (int k = 0; k < head.output_bins; ++k) {
    const float* basis = head.dct + int64_t{k} * bins;
    Vec even = {}, odd = {};
    for (int bin = 0; bin + 1 < bins; bin += 2) {
      even += tile[bin] * basis[bin];
      odd += tile[bin + 1] * basis[bin + 1];
    }
    if (bins % 2) even += tile[bins - 1] * basis[bins - 1];
    spare[k] = even + odd;
  }
  if (head.settings.energy_first) {
    Vec energy[] = {maximum(tile[bins], splat(head.settings.energy_floor))};
    take_logarithms(energy);
    spare[0] = energy[0];
  }
  for (int k = 0; k < head.output_bins; ++k) tile[k] = spare[k];
}

double sum_lanes(Vec v) {
  double sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += v[lane];
  return sum;
}

// Zero mean and unit deviation (ddof 1) per bin. `spare` holds two vectors per bin.
void normalize_bins(Tiles tiles, int64_t frames, int bins, const HeadSettings& settings,
                    Vec* __restrict spare) {
  neutralise_spare_lanes(tiles, frames, bins);
  const int64_t count = tiles_of(frames);
  Vec *shifts = spare, *sums = spare + bins;
  // Measuring from the first frame keeps a constant bin at exactly zero, where the rounding of its
  // mean would otherwise be divided by epsilon.
  for (int bin = 0; bin < bins; ++bin) shifts[bin] = splat(tiles[0][bin][0]), sums[bin] = Vec{};
  for (int64_t tile = 0; tile < count; ++tile) {
    for (int bin = 0; bin < bins; ++bin) sums[bin] += tiles[tile][bin] -= shifts[bin];
  }
  for (int bin = 0; bin < bins; ++bin) {
    shifts[bin] = splat(sum_lanes(sums[bin]) / frames), sums[bin] = Vec{};
  }
  for (int64_t tile = 0; tile < count; ++tile) {
    Vec is_frame;
    for (int lane = 0; lane < kLanes; ++lane) is_frame[lane] = tile * kLanes + lane < frames;
    for (int bin = 0; bin < bins; ++bin) {
      const Vec deviation = tiles[tile][bin] -= shifts[bin];
      sums[bin] += deviation * is_frame * deviation;
    }
  }
  for (int bin = 0; bin < bins; ++bin) {
    const double variance = sum_lanes(sums[bin]) / larger<int64_t>(frames - 1, 1);
    const double deviation = __builtin_sqrt(variance + settings.variance_epsilon);
    sums[bin] = splat(1 / (deviation + settings.normalize_epsilon));
  }
  for (int64_t tile = 0; tile < count; ++tile) {
    for (int bin = 0; bin < bins; ++bin) tiles[tile][bin] *= sums[bin];
  }
}

bool needs_whole_clip(const HeadSettings& settings) {
  return settings.dynamic_range != 0 || settings.normalize;
}

// The remaining steps, over `frames` frames: the whole clip if needs_whole_clip.
void finish_tiles(const HeadPlan& head, Tiles tiles, int64_t frames, Vec* spare) {
  const HeadSettings settings = head.settings;
  const int bins = head.output_bins;
  if (settings.dynamic_range != 0) {
    limit_range(tiles, frames, head.input_bins, settings.dynamic_range);
  }
  if (settings.cepstrum_count) {
    for (int64_t tile = 0; tile < tiles_of(frames); ++tile) to_cepstrum(head, tiles[tile], spare);
  }
  if (settings.normalize) normalize_bins(tiles, frames, bins, settings, spare);
  if (const float* __restrict means = head.statistics) {
    for (int64_t tile = 0; tile < tiles_of(frames); ++tile) {
      for (int bin = 0; bin < bins; ++bin) {
        tiles[tile][bin] = (tiles[tile][bin] - means[bin]) * means[bins + bin];
      }
    }
  }
}

}  // namespace
}  // namespace fastio
