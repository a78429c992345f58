// The loops of loops.h, compiled once per instruction set. They are plain enough to vectorise.
#pragma once

#include "augment/loops.h"
#include "augment/random.h"

namespace fastio {
namespace {

// Magnitudes are ordered as their bits are, and a maximum of integers vectorises.
float peak(const float* samples, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    int32_t bits;
    __builtin_memcpy(&bits, samples + i, sizeof bits);
    bits &= 0x7FFFFFFF;
    largest = bits > largest ? bits : largest;
  }
  float magnitude;
  __builtin_memcpy(&magnitude, &largest, sizeof magnitude);
  return magnitude;
}

template <bool kIsOfSquares>
double total(const float* samples, int64_t count) {
  constexpr int kSums = 16;  // Independent, so that they fill the lanes.
  const auto term = [](double value) { return kIsOfSquares ? value * value : value; };
  double sums[kSums] = {}, result = 0;
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int j = 0; j < kSums; ++j) sums[j] += term(samples[i + j]);
  }
  for (; i < count; ++i) result += term(samples[i]);
  for (double sum : sums) result += sum;
  return result;
}

void scale(float* samples, int64_t count, float gain) {
  for (int64_t i = 0; i < count; ++i) samples[i] *= gain;
}

void add_scaled(float* samples, int64_t count, const float* other, float gain) {
  for (int64_t i = 0; i < count; ++i) samples[i] += gain * other[i];
}

void add_random(float* samples, int64_t count, const float* quantiles, float gain, uint64_t key) {
  constexpr int kBlock = 1024;
  for (int64_t first = 0; first < count; first += kBlock) {
    float noise[kBlock];
    for (int word = 0; word < kBlock / 4; ++word) {
      const uint64_t bits = random_bits(key, first + word);
      for (int i = 0; i < 4; ++i) noise[4 * word + i] = quantiles[bits >> 16 * i & 0xFFFF];
    }
    add_scaled(samples + first, count - first < kBlock ? count - first : kBlock, noise, gain);
  }
}

double filtered_energy(const float* samples, int64_t count, const Biquad* two,
                       BiquadHistory& history) {
  const Biquad f = two[0], g = two[1];
  auto [x1, x2, y1, y2, z1, z2] = history;
  double energy = 0;
  for (int64_t i = 0; i < count; ++i) {
    // The constant keeps silence from decaying into denormal numbers, which are slow.
    const double x = samples[i];
    const double y = 1e-30 + f.b0 * x + f.b1 * x1 + f.b2 * x2 - f.a2 * y2 - f.a1 * y1;
    const double z = 1e-30 + g.b0 * y + g.b1 * y1 + g.b2 * y2 - g.a2 * z2 - g.a1 * z1;
    x2 = x1, x1 = x, y2 = y1, y1 = y, z2 = z1, z1 = z;
    energy += z * z;
  }
  history = {x1, x2, y1, y2, z1, z2};
  return energy;
}

void clamp(float* samples, int64_t count, float magnitude) {
  for (int64_t i = 0; i < count; ++i) {
    const float capped = samples[i] < magnitude ? samples[i] : magnitude;
    samples[i] = capped > -magnitude ? capped : -magnitude;
  }
}

// A code of G.711 is a float with four bits of mantissa, and stands for the middle of its interval.
// `bias` is added before, and below `evenly_below` the intervals shrink no more.
void compand(float* samples, int64_t count, int32_t full_scale, int32_t bias,
             int32_t evenly_below) {
  clamp(samples, count, 1);
  const float scale = 32767.0f * full_scale / 32768;
  for (int64_t i = 0; i < count; ++i) {
    int32_t level = __builtin_rintf(__builtin_fabsf(samples[i]) * scale) + bias;
    level = level < full_scale ? level : full_scale - 1;
    const int32_t lift = level < evenly_below ? evenly_below : 0;
    float value = level + lift;
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    bits = (bits & 0xFFF80000) | 0x00040000;
    __builtin_memcpy(&value, &bits, sizeof bits);
    // Adding zero drops the sign of a negative zero.
    samples[i] = __builtin_copysignf((value - (lift + bias)) / full_scale, samples[i] + 0.0f);
  }
}

void through_mu_law(float* samples, int64_t count) { compand(samples, count, 8192, 33, 0); }
void through_a_law(float* samples, int64_t count) { compand(samples, count, 2048, 0, 16); }

constexpr SampleLoops kThisLevel{peak,           total<false>, total<true>,     scale,
                                 add_scaled,     add_random,   filtered_energy, clamp,
                                 through_mu_law, through_a_law};

}  // namespace
}  // namespace fastio
