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

FASTIO_HALF_TARGET bool to_float16(const float* values, int64_t count, uint16_t* out) {
  int64_t i = 0;
#ifdef __AVX2__
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
#endif
  for (; i < count; ++i) out[i] = narrow(values[i]);
  uint16_t overflowed = 0;
  for (i = 0; i < count; ++i) overflowed |= (out[i] & kHalfInfinity) == kHalfInfinity;
  return !overflowed;
}

void to_bfloat16(const float* values, int64_t count, uint16_t* out) {
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t bits = bits_as<uint32_t>(values[i]);
    out[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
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

#ifdef __AVX2__

// An ordinary store would first read each line of the batch from memory.
void pad_lines(const float* values, int64_t lines, int64_t count, int64_t width, float pad_value,
               float* out) {
  constexpr int kLine = 16;
  const auto stream = [](__m256 low, __m256 high, float* to) {
    _mm256_stream_ps(to, low);
    _mm256_stream_ps(to + kLine / 2, high);
  };
  const __m256 padding = _mm256_set1_ps(pad_value);
  int64_t column = 0;
  const auto write_singly = [&](float* to, int64_t size) {
    for (int64_t i = 0; i < size; ++i) {
      to[i] = column < count ? values[column] : pad_value;
      if (++column == width) column = 0, values += count;
    }
  };
  float* const end = out + lines * width;
  const int64_t unaligned = -(reinterpret_cast<uintptr_t>(out) / sizeof(float)) % kLine;
  const int64_t head = unaligned < end - out ? unaligned : end - out;
  write_singly(out, head);
  for (out += head; end - out >= kLine;) {
    for (; column + kLine <= count; column += kLine, out += kLine) {
      stream(_mm256_loadu_ps(values + column), _mm256_loadu_ps(values + column + kLine / 2), out);
    }
    for (; column >= count && column + kLine <= width; column += kLine, out += kLine) {
      stream(padding, padding, out);
    }
    if (column == width) {
      column = 0, values += count;
    } else if (end - out >= kLine) {  // This line of memory spans an edge.
      alignas(32) float mixed[kLine];
      write_singly(mixed, kLine);
      stream(_mm256_load_ps(mixed), _mm256_load_ps(mixed + kLine / 2), out);
      out += kLine;
    }
  }
  write_singly(out, end - out);
  _mm_sfence();
}

#else

void pad_lines(const float* values, int64_t lines, int64_t count, int64_t width, float pad_value,
               float* out) {
  for (int64_t line = 0; line < lines; ++line, values += count, out += width) {
    std::memcpy(out, values, count * sizeof(float));
    for (int64_t column = count; column < width; ++column) out[column] = pad_value;
  }
}

#endif

constexpr Converters kConverters = {to_float16, to_bfloat16, from_float16,
                                    to_int16,   from_int16,  pad_lines};

}  // namespace
}  // namespace fastio
