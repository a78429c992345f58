// The inner loops of the transforms, for the instruction set in use.
#pragma once

#include <cstdint>

namespace fastio {

struct Biquad {
  double b0, b1, b2, a1, a2;
};

// The last two values before, between and after two biquads.
struct BiquadHistory {
  double x1, x2, y1, y2, z1, z2;
};

struct SampleLoops {
  float (*peak)(const float*, int64_t count);
  double (*sum)(const float*, int64_t count);
  double (*energy)(const float*, int64_t count);
  void (*scale)(float*, int64_t count, float gain);
  void (*add_scaled)(float*, int64_t count, const float* other, float gain);
  // Sixteen random bits pick one of the `quantiles` for each sample.
  void (*add_random)(float*, int64_t count, const float* quantiles, float gain, uint64_t key);
  double (*filtered_energy)(const float*, int64_t count, const Biquad* two, BiquadHistory&);
  void (*clamp)(float*, int64_t count, float magnitude);
  // ITU-T G.711 and back, rounded as libsndfile does.
  void (*through_mu_law)(float*, int64_t count);
  void (*through_a_law)(float*, int64_t count);
};

extern const SampleLoops kBaselineSampleLoops, kAvx2SampleLoops;

const SampleLoops& sample_loops();

}  // namespace fastio
