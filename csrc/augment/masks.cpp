#include "augment/masks.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "augment/loops.h"
#include "augment/random.h"

namespace fastio {
namespace {

constexpr double kCubic = -0.75;  // Keys' parameter, as in torch's bicubic interpolation.

void draw_spans(uint64_t key, int64_t count, int64_t size, double width_limit, int64_t* spans) {
  for (int64_t mask = 0; mask < count; ++mask) {
    const int64_t width = uniform(key, 2 * mask) * std::min<double>(width_limit, size);
    spans[2 * mask] = uniform(key, 2 * mask + 1) * (size - width);
    spans[2 * mask + 1] = spans[2 * mask] + width;
  }
}

void apply_warp(const FrameRow& row, const int64_t* warp) {
  std::vector<int64_t> sources(kWarpTaps * row.frames);
  std::vector<float> weights(sources.size()), before;
  warp_taps(row.frames, warp, sources.data(), weights.data());
  // A frame is `unit` neighbouring values in each line.
  const auto warp_line = [&](float* line, auto unit) {
    before.assign(line, line + row.frames * unit);
    for (int64_t frame = 0; frame < row.frames; ++frame) {
      const int64_t* const at = &sources[kWarpTaps * frame];
      const float* const w = &weights[kWarpTaps * frame];
      const float *a = &before[at[0] * unit], *b = &before[at[1] * unit];
      const float *c = &before[at[2] * unit], *d = &before[at[3] * unit];
      const float w0 = w[0], w1 = w[1], w2 = w[2], w3 = w[3];
      float* __restrict const out = line + frame * unit;
      for (int i = 0; i < unit; ++i) out[i] = w0 * a[i] + w1 * b[i] + w2 * c[i] + w3 * d[i];
    }
  };
  if (row.time_major) return warp_line(row.values, row.bins);
  for (int bin = 0; bin < row.bins; ++bin) {
    warp_line(row.values + bin * row.width, std::integral_constant<int, 1>());
  }
}

}  // namespace

void draw_masks(const MaskSettings& settings, uint64_t key, int64_t frames, int bins, int64_t* warp,
                int64_t* bin_spans, int64_t* frame_spans) {
  std::fill_n(warp, 2, 0);
  std::fill_n(bin_spans, 2 * settings.freq_masks, 0);
  std::fill_n(frame_spans, 2 * settings.time_masks, 0);
  if (uniform(key, 0) >= settings.p) return;
  if (const int64_t reach = settings.time_warp; reach && (frames - 2) / 2 >= reach) {
    warp[0] = reach + 1 + static_cast<int64_t>(uniform(key, 1) * (frames - 2 * reach - 1));
    warp[1] = warp[0] - reach + static_cast<int64_t>(uniform(key, 2) * (2 * reach + 1));
  }
  draw_spans(random_bits(key, 3), settings.freq_masks, bins, settings.freq_width, bin_spans);
  int64_t count = settings.time_masks;
  double width = settings.time_width * (settings.is_time_width_relative ? frames : 1);
  if (settings.max_time_fraction >= 0 && width > 0) {
    const double most = settings.max_time_fraction * frames;
    count = std::min<double>(count, std::ceil(most / width));
    width = std::min<double>(width, static_cast<int64_t>(most) / std::max<int64_t>(count, 1));
  }
  draw_spans(random_bits(key, 4), count, frames, width, frame_spans);
}

void warp_taps(int64_t frames, const int64_t* warp, int64_t* sources, float* weights) {
  const int64_t moved = warp[0], target = warp[1];
  const double late_stretch = static_cast<double>(frames - moved) / (frames - target);
  for (int64_t frame = 0; frame < frames; ++frame) {
    const bool is_early = frame < target;
    const int64_t first = is_early ? 0 : moved, last = (is_early ? moved : frames) - 1;
    const double place = is_early ? (frame + 0.5) * moved / target - 0.5
                                  : moved + (frame - target + 0.5) * late_stretch - 0.5;
    const int64_t lowest = std::floor(place) - 1;
    for (int tap = 0; tap < kWarpTaps; ++tap) {
      const double x = std::abs(place - (lowest + tap));
      *sources++ = std::clamp(lowest + tap, first, last);
      *weights++ = tap == 1 || tap == 2 ? ((kCubic + 2) * x - (kCubic + 3)) * x * x + 1
                                        : kCubic * (((x - 5) * x + 8) * x - 4);
    }
  }
}

void mask_frames(const MaskSettings& settings, uint64_t key, const FrameRow& row) {
  int64_t warp[2];
  std::vector<int64_t> bin_spans(2 * settings.freq_masks), frame_spans(2 * settings.time_masks);
  draw_masks(settings, key, row.frames, row.bins, warp, bin_spans.data(), frame_spans.data());
  if (warp[0] != warp[1]) apply_warp(row, warp);

  const int64_t lines = row.time_major ? row.frames : row.bins;
  const int64_t columns = row.time_major ? row.bins : row.frames;
  const int64_t stride = row.time_major ? row.bins : row.width;
  double fill = settings.fill;
  if (std::isnan(fill)) {
    fill = 0;
    for (int64_t line = 0; line < lines; ++line) {
      fill += sample_loops().sum(row.values + line * stride, columns) / (lines * columns);
    }
  }
  const auto cover = [&](int64_t top, int64_t bottom, int64_t left, int64_t right) {
    for (int64_t line = top; line < bottom; ++line) {
      std::fill_n(row.values + line * stride + left, right - left, static_cast<float>(fill));
    }
  };
  const std::vector<int64_t>& of_lines = row.time_major ? frame_spans : bin_spans;
  const std::vector<int64_t>& of_columns = row.time_major ? bin_spans : frame_spans;
  for (size_t i = 0; i < of_lines.size(); i += 2) cover(of_lines[i], of_lines[i + 1], 0, columns);
  for (size_t i = 0; i < of_columns.size(); i += 2) {
    cover(0, lines, of_columns[i], of_columns[i + 1]);
  }
}

}  // namespace fastio
