// Between a batch's float32 and a payload's values. Every SIMD level gives the same bits.
#pragma once

#include <cstdint>

namespace fastio {

struct Converters {
  // Rounds to the nearest, ties to even. False if a value is not finite in float16.
  bool (*to_float16)(const float* values, int64_t count, uint16_t* out);
  // The same rounding, of finite values.
  void (*to_bfloat16)(const float* values, int64_t count, uint16_t* out);
  void (*from_float16)(const uint16_t* values, int64_t count, float* out);
  // False unless every sample is exactly a multiple of 2^-15 in [-1, 1).
  bool (*to_int16)(const float* samples, int64_t count, int16_t* out);
  void (*from_int16)(const int16_t* samples, int64_t count, float* out);
  // Writes `lines` runs of `count` values, each padded up to `width`, past the CPU's caches.
  void (*pad_lines)(const float* values, int64_t lines, int64_t count, int64_t width,
                    float pad_value, float* out);
};

const Converters& converters();

extern const Converters kAvx2Converters;

}  // namespace fastio
