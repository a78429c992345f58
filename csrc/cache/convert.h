// Between float32 and the narrower encodings. Every SIMD level gives the same bits.
#pragma once

#include <cstdint>

namespace fastio {

struct Converters {
  // Rounds to the nearest, ties to even. False if a value is not finite in float16.
  bool (*to_float16)(const float* values, int64_t count, uint16_t* out);
  void (*from_float16)(const uint16_t* values, int64_t count, float* out);
  // False unless every sample is exactly a multiple of 2^-15 in [-1, 1).
  bool (*to_int16)(const float* samples, int64_t count, int16_t* out);
  void (*from_int16)(const int16_t* samples, int64_t count, float* out);
};

const Converters& converters();

extern const Converters kAvx2Converters;

}  // namespace fastio
