// Compiled once for each SIMD level, in loops that the compiler vectorises.
#pragma once

#include <cstring>

#include "cache/convert.h"

#ifdef __AVX2__
#include <immintrin.h>
// Every CPU with AVX2 has F16C.
#define FASTIO_HALF_TARGET __attribute__((target("f16c")))
#else
#define FASTIO_HALF_TARGET
#endif

namespace fastio {
namespace {

constexpr uint32_t kHalfInfinity = 0x7C00;

template <typename To, typename From>
To bits_as(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

uint16_t narrow(float value) {
  const uint32_t bits = bits_as<uint32_t>(value), magnitude = bits & 0x7FFFFFFF;
  // Adding a half makes the hardware round a small number at float16's last place.
  const uint32_t subnormal = bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5f) - 0x3F000000;
  const uint32_t normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const uint32_t half = magnitude < 113u << 23 ? subnormal : normal;
  return (bits >> 16 & 0x8000) | (half < kHalfInfinity ? half : kHalfInfinity);
}

float widen(uint16_t half) {
  const uint32_t magnitude = half & 0x7FFF, shifted = (magnitude << 13) + (112u << 23);
  const float subnormal = static_cast<int32_t>(magnitude) * 0x1p-24f;
  const uint32_t bits = magnitude < 0x400 ? bits_as<uint32_t>(subnormal) : shifted;
  return bits_as<float>(bits | uint32_t{half & 0x8000u} << 16);
}

bool to_float16(const float* values, int64_t count, uint16_t* out) {
  uint32_t overflowed = 0;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = narrow(values[i]);
    overflowed |= (out[i] & kHalfInfinity) == kHalfInfinity;
  }
  return !overflowed;
}

FASTIO_HALF_TARGET void from_float16(const uint16_t* values, int64_t count, float* out) {
  int64_t i = 0;
#ifdef __AVX2__
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(values + i));
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
  }
#endif
  for (; i < count; ++i) out[i] = widen(values[i]);
}

bool to_int16(const float* samples, int64_t count, int16_t* out) {
  constexpr int64_t kStep = 4096;  // Resampled audio shows itself in the first step.
  for (int64_t start = 0; start < count; start += kStep) {
    const int64_t end = start + kStep < count ? start + kStep : count;
    uint32_t differences = 0;
    for (int64_t i = start; i < end; ++i) {
      // At this size a float's last bits are the integer, and any input is defined.
      out[i] = static_cast<int16_t>(bits_as<uint32_t>(samples[i] + 384.0f));
      differences |= bits_as<uint32_t>(out[i] * 0x1p-15f) ^ bits_as<uint32_t>(samples[i]);
    }
    if (differences) return false;
  }
  return true;
}

void from_int16(const int16_t* samples, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = samples[i] * 0x1p-15f;
}

constexpr Converters kConverters = {to_float16, from_float16, to_int16, from_int16};

}  // namespace
}  // namespace fastio
