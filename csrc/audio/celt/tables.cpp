#include "audio/celt/tables.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>

namespace fastio::celt {
namespace {

int bit_length(uint32_t value) { return 32 - __builtin_clz(value); }

// RFC 6716, section 4.1.6.2: three more bits of a logarithm, by squaring.
int fraction_eighths(uint32_t mantissa) {
  int eighths = 0;
  for (int bit = 0; bit < 3; ++bit) {
    mantissa = mantissa * mantissa >> 15;
    eighths = 2 * eighths + (mantissa >> 16);
    mantissa >>= mantissa >> 16;
  }
  return eighths;
}

void fill_eighth_limits(Tables& tables) {
  for (uint32_t mantissa = 1 << 15; mantissa < 1 << 16; ++mantissa) {
    tables.eighth_limits[fraction_eighths(mantissa)] = mantissa;
  }
}

uint64_t vectors_before(const Tables& tables, int bins, int pulses) {
  return uint32_t(tables.vectors_before[bins][pulses]) - kSignBias;
}

void fill_vector_counts(Tables& tables) {
  const auto before = [&](int bins, int pulses) { return vectors_before(tables, bins, pulses); };
  for (int bins = 1; bins <= kMaxBandBins; ++bins) {
    for (int k = 0; k < int(std::size(tables.vectors_before[0])); ++k) {
      const uint64_t count =
          k == 0      ? 0
          : bins == 1 ? 1
                      : before(bins - 1, k) + before(bins, k - 1) + before(bins - 1, k - 1);
      tables.vectors_before[bins][k] = uint32_t(std::min<uint64_t>(count, UINT32_MAX)) + kSignBias;
    }
  }
}

void fill_codebooks(const Tables& tables, int bins, CodebooksOfSize& of_size) {
  Codebook* const books = of_size.books;
  int last = 0;
  // The pulses go up by one as far as 16, and from there in eight steps an octave.
  for (int pulses = 1; pulses <= kMaxPulses; pulses += 1 << std::max(0, bit_length(pulses) - 4)) {
    const uint64_t vectors =
        vectors_before(tables, bins, pulses) + vectors_before(tables, bins, pulses + 1);
    if (vectors > UINT32_MAX) break;
    // The standard rounds the count up to 16 bits before it takes the logarithm.
    const double unit = 1 << std::max(0, bit_length(vectors) - 16);
    const uint16_t eighths = std::ceil(8 * std::log2(std::ceil(vectors / unit) * unit));
    books[++last] = {uint32_t(vectors), eighths, uint16_t(pulses)};
  }
  of_size.split_eighths = bins > 2 ? books[last].eighths + 11 : INT32_MAX;
  for (int eighths = 0, above = 1; eighths <= kMaxLeafEighths; ++eighths) {
    while (above < last && books[above].eighths < eighths) ++above;
    const bool is_nearer_below = 2 * eighths <= books[above - 1].eighths + books[above].eighths;
    of_size.nearest[eighths] = above - is_nearer_below;
  }
}

// The allocation depends on angles, so the standard fixes these two approximations to the bit.
int rounded_product(int a, int b) { return (a * b + (1 << 14)) >> 15; }

// Of an angle in 1/16384 of a right one.
int cosine(int angle) {
  const int square = (angle * angle + (1 << 12)) >> 13;
  int sum = 0;
  for (int coefficient : {-626, 8277, -7651}) sum = rounded_product(square, sum + coefficient);
  return 32768 - square + sum;
}

int logarithm(int value) {
  const int octave = bit_length(value), mantissa = value << (15 - octave);
  return 2048 * octave + rounded_product(mantissa, rounded_product(mantissa, -2597) + 7932);
}

void fill_angles(Tables& tables) {
  Angle* next = tables.angles;
  for (int eighths = 0; eighths <= kMaxAngleEighths; ++eighths) {
    const int steps = eighths < 4 ? 1 : (int(std::exp2(eighths / 8.0)) + 1) & ~1;
    tables.angle_scales[eighths] = {uint16_t(steps), uint16_t(next - tables.angles)};
    *next++ = {INT16_MAX, 0, 0};
    for (int step = 1; step < steps; ++step) {
      const int angle = step * 16384 / steps;
      const int16_t across = cosine(angle), up = cosine(16384 - angle);
      *next++ = {across, up, int16_t(logarithm(up) - logarithm(across))};
    }
    *next++ = {0, INT16_MAX, 0};
  }
}

void fill_synthesis(Tables& tables, std::deque<BlockFft>& ffts) {
  for (int i = 0; i < kOverlapSamples; ++i) {
    const double sine = std::sin(M_PI / 2 * (i + 0.5) / kOverlapSamples);
    tables.window[i] = std::sin(M_PI / 2 * sine * sine);
    tables.reversed_window[kOverlapSamples - 1 - i] = tables.window[i];
  }
  for (int scale = 0; scale < kScales; ++scale) {
    const int samples = kShortSamples << scale;
    const BlockFft& fft = ffts.emplace_back(samples / 2);
    Transform& transform = tables.transforms[scale];
    transform.fft = fft.plan();
    for (int point = 0; point < samples / 2; ++point) {
      transform.twiddles[point] = root_of_unity(point + 0.125, 2 * samples);
      transform.slots[point] = fft.slot_of(point);
    }
  }
}

struct OwnedTables {
  Tables tables = {};
  std::deque<BlockFft> ffts;

  OwnedTables() {
    fill_eighth_limits(tables);
    fill_vector_counts(tables);
    int sizes = 0;
    bool has_size[kMaxBandBins + 1] = {};
    for (const int width : kBandWidths) {
      for (int scale = 0; scale <= kScales; ++scale) has_size[width << scale >> 1] = true;
    }
    for (int bins = 2; bins <= kMaxBandBins; ++bins) {
      if (!has_size[bins]) continue;
      tables.size_numbers[bins] = sizes;
      fill_codebooks(tables, bins, tables.codebooks[sizes++]);
    }
    fill_angles(tables);
    uint32_t factor = 1, step = 0;
    for (int lane = 0; lane < kMaxLanes; ++lane) {
      tables.noise_factors[lane] = factor *= kNoiseFactor;
      tables.noise_steps[lane] = step = step * kNoiseFactor + kNoiseStep;
    }
    fill_synthesis(tables, ffts);
  }
};

}  // namespace

const Tables& tables() {
  // Never released, since threads may still be decoding when the program ends.
  static const OwnedTables* const owned = new OwnedTables;
  return owned->tables;
}

}  // namespace fastio::celt
