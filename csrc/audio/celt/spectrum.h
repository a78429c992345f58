// Puts a frame's spectrum together from its leaves: fills the gaps, undoes the changes of
// resolution, and applies stereo, energies and the mix in one step.
#pragma once

#include "audio/celt/frame.h"
#include "audio/celt/lanes.h"

namespace fastio::celt {
namespace {

template <int Distance>
FASTIO_INLINE void haar_step(float* x, int bins) {
  constexpr float kRootHalf = 0.70710678119f;
  if constexpr (Distance < kLanes) {
    Vec signs;
    FASTIO_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) signs[lane] = lane & Distance ? -1 : 1;
    for (int i = 0; i < bins; i += kLanes) {
      const Vec v = load(x + i);
      store_first((swapped<Distance>(v) + signs * v) * kRootHalf, bins - i, x + i);
    }
  } else {
    for (int i = 0; i < bins; i += kLanes) {
      if (i & Distance) continue;
      const Vec low = load(x + i), high = load(x + i + Distance);
      store((low + high) * kRootHalf, x + i);
      store((low - high) * kRootHalf, x + i + Distance);
    }
  }
}

// The steps commute, and each is its own inverse, so this serves both ways.
FASTIO_INLINE void haar_steps(const Resolution& resolution, float* x, int bins) {
  const int steps = ((1 << resolution.haar_steps()) - 1) << resolution.first_haar_step;
  if (steps & 1) haar_step<1>(x, bins);
  if (steps & 2) haar_step<2>(x, bins);
  if (steps & 4) haar_step<4>(x, bins);
  if (steps & 8) haar_step<8>(x, bins);
}

// A band's blocks are coded one after another, and their bins interleaved in the spectrum.
template <bool ToCoded>
FASTIO_INLINE void reorder(const Resolution& resolution, bool is_transient, float* x, int bins) {
  if (resolution.log_blocks == 0) return;
  const int log_blocks = resolution.log_blocks + resolution.joins;
  const int blocks = 1 << log_blocks, block_bins = bins >> log_blocks;
  if (is_transient && block_bins == 1) return;
  float from[kMaxBandBins];
  for (int i = 0; i < bins; i += kLanes) store(load(x + i), from + i);
  for (int block = 0; block < blocks; ++block) {
    const int coded = (is_transient ? block : kSequencyOrder[blocks + block]) * block_bins;
    FASTIO_KEEP_LOOP
    for (int i = 0, woven = block; i < block_bins; ++i, woven += blocks) {
      x[ToCoded ? coded + i : woven] = from[ToCoded ? woven : coded + i];
    }
  }
}

// Sets of blocks have a bit for each. These two take one to a band's coded blocks and back.
FASTIO_INLINE uint32_t to_coded_blocks(const Resolution& resolution, uint32_t blocks) {
  uint32_t coded = 0;
  const int log_joined = resolution.log_blocks - resolution.divisions, run = 1 << resolution.joins;
  for (int block = 0; block < 1 << resolution.log_blocks; ++block) {
    const int first = (block & ((1 << log_joined) - 1)) * run;
    coded |= uint32_t((blocks >> first & ((1 << run) - 1)) != 0) << block;
  }
  return coded;
}

FASTIO_INLINE uint32_t from_coded_blocks(const Resolution& resolution, uint32_t coded) {
  if (resolution.haar_steps() == 0) return coded;
  uint32_t blocks = 0;
  const int log_joined = resolution.log_blocks - resolution.divisions, run = 1 << resolution.joins;
  if (log_joined == 0) return coded ? (1 << run) - 1 : 0;
  for (int block = 0; block < 1 << resolution.log_blocks; ++block) {
    const int first = (block & ((1 << log_joined) - 1)) * run;
    blocks |= (coded >> block & 1) * ((1 << run) - 1) << first;
  }
  return blocks;
}

FASTIO_INLINE float inner_product(const float* a, const float* b, int count) {
  Vec sums = {};
  for (int i = 0; i < count; i += kLanes) {
    sums += keep_where(first_lanes(count - i), load(a + i) * load(b + i));
  }
  return sum_of(sums);
}

// Copies `from` with the length `gain`.
FASTIO_INLINE void normalise(const float* from, int count, float gain, float* to) {
  gain /= __builtin_sqrtf(1e-15f + inner_product(from, from, count));
  for (int i = 0; i < count; i += kLanes) store_first(load(from + i) * gain, count - i, to + i);
}

class SpectrumBuilder {
 public:
  // Bands from `wanted_bands` on are only followed as far as they draw noise.
  FASTIO_INLINE SpectrumBuilder(const Tables& tables, const Frame& frame, int wanted_bands,
                                float* tile_shapes, uint32_t first_at)
      : tables_(tables),
        frame_(frame),
        wanted_bands_(smaller(wanted_bands, frame.band_count)),
        tile_shapes_(tile_shapes),
        shapes_{tile_shapes + first_at, tile_shapes + first_at + kShapeFloats},
        all_blocks_((1 << (frame.is_transient ? 1 << frame.scale : 1)) - 1),
        seed_(frame.seed) {}

  // Writes the wanted bands of each output, and a vector more. Returns the number of their bins.
  FASTIO_INLINE int build(const Job& job, float* const* spectra) {
    for (int band = 0; band < frame_.band_count; ++band) finish_shapes(band);
    float gains[2][kBandSlots];
    for (int channel = 0; channel < frame_.channels; ++channel) {
      for (int band = 0; band < wanted_bands_; band += kLanes) {
        store(power_of_two(load(frame_.energies[channel] + band) + load(kMeanEnergies + band)),
              gains[channel] + band);
      }
    }
    for (int band = 0; band < wanted_bands_; ++band) {
      const int bins = bins_of(band), first = first_bin(band);
      Matrix matrix = couple(band, job.may_invert);
      if (frame_.fills_collapsed && (filled_[0][band] & filled_[1][band]) != all_blocks_) {
        fill_collapsed(band, matrix);
      }
      for (int output = 0; output < job.outputs; ++output) {
        float* const out = spectra[output] + first;
        const float *const a = shapes_[0] + first, *const b = shapes_[1] + first;
        if (frame_.channels == 1) {
          const float gain = (job.mix[output][0] + job.mix[output][1]) * gains[0][band];
          for (int i = 0; i < bins; i += kLanes) store(load(a + i) * gain, out + i);
          continue;
        }
        const float left = job.mix[output][0] * gains[0][band];
        const float right = job.mix[output][1] * gains[1][band];
        const float of_a = left * matrix.of[0][0] + right * matrix.of[1][0];
        const float of_b = left * matrix.of[0][1] + right * matrix.of[1][1];
        for (int i = 0; i < bins; i += kLanes)
          store(load(a + i) * of_a + load(b + i) * of_b, out + i);
      }
    }
    return first_bin(wanted_bands_);
  }

 private:
  // What each channel takes of each shape.
  struct Matrix {
    float of[2][2];
  };
  static constexpr Matrix kIdentity = {{{1, 0}, {0, 1}}};

  // The lower bins that a shape's gaps are copied from.
  struct Source {
    int first_bin;  // or -1 for noise
    uint32_t coded_blocks;
  };

  FASTIO_INLINE int bins_of(int band) const { return kBandWidths[band] << frame_.scale; }
  FASTIO_INLINE int first_bin(int band) const { return kBandEdges[band] << frame_.scale; }
  FASTIO_INLINE bool is_dual(int band) const {
    return frame_.is_dual && band < frame_.intensity_band;
  }

  FASTIO_INLINE void finish_shapes(int band) {
    const int shapes = frame_.channels;
    uint32_t filled[2] = {1, 1};
    if (bins_of(band) > 1) {
      for (int shape = 0; shape < shapes; ++shape) filled[shape] = finish_shape(band, shape);
      if (!is_dual(band)) filled[0] = filled[1] = filled[0] | filled[shapes - 1];
    }
    filled_[0][band] = filled[0], filled_[1][band] = filled[1];
  }

  // Returns the blocks that hold something.
  FASTIO_INLINE uint32_t finish_shape(int number, int shape) {
    const Band& band = frame_.bands[number];
    if (band.begin[shape] == band.end[shape]) return 0;
    const Resolution resolution(frame_, number);
    uint32_t filled = 0;
    bool has_gap = false;
    for (const Leaf* leaf = band.begin[shape]; leaf < band.end[shape]; ++leaf) {
      filled |= leaf->filled_blocks << leaf->first_block;
      has_gap |= leaf->pulses == 0;
    }
    if (has_gap) filled |= fill_gaps(number, shape, resolution);
    if (filled && number < wanted_bands_ && (resolution.log_blocks || resolution.joins)) {
      float* const x = shapes_[shape] + first_bin(number);
      reorder<false>(resolution, frame_.is_transient, x, bins_of(number));
      haar_steps(resolution, x, bins_of(number));
    }
    return from_coded_blocks(resolution, filled);
  }

  // Finds what a shape folds, and if the band is wanted, copies that in the order of its leaves.
  FASTIO_INLINE Source find_source(int number, int shape, const Resolution& resolution,
                                   float* copy) const {
    const Band& band = frame_.bands[number];
    if (!band.may_fill || (shape == 1 && !is_dual(number))) return {-1, 0};
    const bool prefers_noise =
        frame_.spread == kAggressiveSpread && !frame_.is_transient && band.resolution_change >= 0;
    if (band.fold_end == 0 || prefers_noise) return {-1, to_coded_blocks(resolution, all_blocks_)};

    const int bins = bins_of(number), first = larger(0, first_bin(band.fold_end) - bins);
    const bool is_wanted = number < wanted_bands_;
    int lower = band.fold_end - 1;
    while (first_bin(lower) > first) --lower;
    uint32_t blocks = 0;
    for (; first_bin(lower) < first + bins; ++lower) {
      // Where two separate channels give way to one shape, that copies their mean.
      const int other = is_dual(lower) && !is_dual(number) ? 1 : shape;
      blocks |= filled_[shape][lower] | filled_[other][lower];
      if (!is_wanted) continue;
      const float gain = __builtin_sqrtf(bins_of(lower)) / 2;
      const int end = smaller(first_bin(lower + 1), first + bins);
      for (int i = larger(first_bin(lower), first); i < end; i += kLanes) {
        store((load(shapes_[shape] + i) + load(shapes_[other] + i)) * gain, copy + i - first);
      }
    }
    if (is_wanted) {
      haar_steps(resolution, copy, bins);
      reorder<true>(resolution, frame_.is_transient, copy, bins);
    }
    return {first, to_coded_blocks(resolution, blocks)};
  }

  // Calls take(i, draws) for each vector of the next `count` draws.
  template <typename Take>
  FASTIO_INLINE void draw_noise(int count, Take take) {
    BitsVec draws = load_bits(tables_.noise_factors) * seed_ + load_bits(tables_.noise_steps);
    for (int i = 0;; i += kLanes) {
      take(i, draws);
      if (i + kLanes >= count) break;
      draws = draws * tables_.noise_factors[kLanes - 1] + tables_.noise_steps[kLanes - 1];
    }
    seed_ = draws[(count - 1) % kLanes];
  }

  // Fills the leaves that have no pulses. Returns the coded blocks that this fills.
  FASTIO_NOINLINE uint32_t fill_gaps(int number, int shape, const Resolution& resolution) {
    const Band& band = frame_.bands[number];
    const Source source = find_source(number, shape, resolution, folded_);
    uint32_t filled = 0;
    for (const Leaf* leaf = band.begin[shape]; leaf < band.end[shape]; ++leaf) {
      if (leaf->pulses) continue;
      const int bins = leaf->bins;
      float* const x = tile_shapes_ + leaf->at;
      const uint32_t own_blocks = ((1 << (1 << leaf->log_blocks)) - 1) << leaf->first_block;
      const uint32_t blocks = leaf->gain == 0 ? 0 : source.coded_blocks & own_blocks;
      if (!blocks) {
        for (int i = 0; i < bins; i += kLanes) store_first(Vec{}, bins - i, x + i);
        continue;
      }
      filled |= source.first_bin < 0 ? own_blocks : blocks;
      float values[kMaxBandBins];
      if (number >= wanted_bands_) {
        draw_noise(bins, [](int, BitsVec) {});
        continue;
      }
      const float* const lower = folded_ + (x - shapes_[shape] - first_bin(number));
      draw_noise(bins, [&](int i, BitsVec draws) FASTIO_INLINE_LAMBDA {
        const Vec dither = (draws & 0x8000) != 0 ? splat(1 / 256.0f) : splat(-1 / 256.0f);
        store(source.first_bin < 0 ? to_float((IntVec)draws >> 20) : load(lower + i) + dither,
              values + i);
      });
      normalise(values, bins, leaf->gain, x);
    }
    return filled;
  }

  FASTIO_INLINE Matrix couple(int number, bool may_invert) {
    const Band& band = frame_.bands[number];
    if (band.coupling == Coupling::kSeparate) return kIdentity;
    float *const a = shapes_[0] + first_bin(number), *const b = shapes_[1] + first_bin(number);
    const float mid = band.mid, side = band.side, sign = band.is_inverted && may_invert ? -1 : 1;
    if (band.coupling != Coupling::kMidSide) {
      b[0] = -band.turn * a[1], b[1] = band.turn * a[0];
      if (band.coupling == Coupling::kOnlyMid) return {{{mid, -side}, {sign * mid, sign * side}}};
      return {{{-side, mid}, {sign * side, sign * mid}}};
    }
    // Left and right are the difference and the sum, each brought to a length of one.
    const int bins = bins_of(number);
    const float shared = 2 * mid * inner_product(a, b, bins);
    const float own = mid * mid + inner_product(b, b, bins);
    if (own - __builtin_fabsf(shared) < 6e-4f) return {{{1, 0}, {sign, 0}}};
    const float left = 1 / __builtin_sqrtf(own - shared);
    const float right = sign / __builtin_sqrtf(own + shared);
    return {{{left * mid, -left}, {right * mid, right}}};
  }

  // Gives noise to the blocks of a transient that have nothing. This takes left and right
  // themselves, so `matrix` is applied here.
  FASTIO_NOINLINE void fill_collapsed(int band, Matrix& matrix) {
    const int bins = bins_of(band), blocks = 1 << frame_.scale;
    float* const x[2] = {shapes_[0] + first_bin(band), shapes_[1] + first_bin(band)};
    for (int i = 0; frame_.channels == 2 && i < bins; ++i) {
      const float a = x[0][i], b = x[1][i];
      x[0][i] = matrix.of[0][0] * a + matrix.of[0][1] * b;
      x[1][i] = matrix.of[1][0] * a + matrix.of[1][1] * b;
    }
    matrix = kIdentity;
    for (int channel = 0; channel < frame_.channels; ++channel) {
      if (filled_[channel][band] == all_blocks_) continue;
      const float level =
          power_of_two(splat(frame_.collapse_levels[channel][band]))[0] / __builtin_sqrtf(bins);
      for (int block = 0; block < blocks; ++block) {
        if (filled_[channel][band] >> block & 1) continue;
        for (int i = block; i < bins; i += blocks) {
          seed_ = seed_ * kNoiseFactor + kNoiseStep;
          x[channel][i] = level * (int(seed_ >> 14 & 2) - 1);
        }
      }
      normalise(x[channel], bins, 1, x[channel]);
    }
  }

  const Tables& tables_;
  const Frame& frame_;
  const int wanted_bands_;
  float *const tile_shapes_, *const shapes_[2];
  const uint32_t all_blocks_;
  uint32_t seed_;
  uint8_t filled_[2][kBands];  // the blocks of each channel and band that hold something
  float folded_[kMaxBandBins + 2 * kLanes];
};

}  // namespace
}  // namespace fastio::celt
