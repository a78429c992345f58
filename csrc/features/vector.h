// The vector type that the kernel is written over, and the few operations that differ by
// instruction set. Each lane holds one frame. The including file defines FASTIO_LANES.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define FASTIO_INLINE inline __attribute__((always_inline))
#define FASTIO_INLINE_LAMBDA __attribute__((always_inline))
#define FASTIO_NOINLINE __attribute__((noinline))
#define FASTIO_UNROLL _Pragma("GCC unroll 16")
#define FASTIO_KEEP_LOOP _Pragma("GCC unroll 1")

namespace fastio {
namespace {

constexpr int kLanes = FASTIO_LANES;
constexpr int kWidthIndex = kLanes / 8;
constexpr int kLineFloats = 16;
// Localities for __builtin_prefetch.
constexpr int kIntoL1 = 3, kIntoL2 = 2;

typedef float Vec __attribute__((vector_size(4 * kLanes)));
// In float64, a tile is transformed in two halves.
typedef double WideVec __attribute__((vector_size(4 * kLanes)));
typedef float HalfVec __attribute__((vector_size(2 * kLanes), may_alias));
typedef int32_t IntVec __attribute__((vector_size(4 * kLanes)));

// A quad is four neighbouring lanes. load_quads and store_quads put quad q at `at + q * step`.
// interleave_* and join_* work within each quad, as unpcklps and movlhps do.
#if FASTIO_LANES == 16
FASTIO_INLINE Vec load_quads(const float* at, int64_t step) {
  Vec v = _mm512_broadcast_f32x4(_mm_loadu_ps(at));
  v = _mm512_mask_broadcast_f32x4(v, 0x00F0, _mm_loadu_ps(at + step));
  v = _mm512_mask_broadcast_f32x4(v, 0x0F00, _mm_loadu_ps(at + 2 * step));
  return _mm512_mask_broadcast_f32x4(v, 0xF000, _mm_loadu_ps(at + 3 * step));
}
FASTIO_INLINE void store_quads(Vec v, float* at, int64_t step) {
  _mm_storeu_ps(at, _mm512_castps512_ps128(v));
  _mm_storeu_ps(at + step, _mm512_extractf32x4_ps(v, 1));
  _mm_storeu_ps(at + 2 * step, _mm512_extractf32x4_ps(v, 2));
  _mm_storeu_ps(at + 3 * step, _mm512_extractf32x4_ps(v, 3));
}
#define FASTIO_X86(operation) _mm512_##operation
#elif FASTIO_LANES == 8
FASTIO_INLINE Vec load_quads(const float* at, int64_t step) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(at)), _mm_loadu_ps(at + step), 1);
}
FASTIO_INLINE void store_quads(Vec v, float* at, int64_t step) {
  _mm_storeu_ps(at, _mm256_castps256_ps128(v));
  _mm_storeu_ps(at + step, _mm256_extractf128_ps(v, 1));
}
#define FASTIO_X86(operation) _mm256_##operation
#else
FASTIO_INLINE Vec load_quads(const float* at, int64_t) { return Vec{at[0], at[1], at[2], at[3]}; }
FASTIO_INLINE void store_quads(Vec v, float* at, int64_t) { __builtin_memcpy(at, &v, sizeof v); }
#define FASTIO_X86(operation) _mm_##operation
#endif

#if defined(__x86_64__)
FASTIO_INLINE Vec interleave_low(Vec a, Vec b) { return FASTIO_X86(unpacklo_ps)(a, b); }
FASTIO_INLINE Vec interleave_high(Vec a, Vec b) { return FASTIO_X86(unpackhi_ps)(a, b); }
FASTIO_INLINE Vec join_low(Vec a, Vec b) { return FASTIO_X86(shuffle_ps)(a, b, 0x44); }
FASTIO_INLINE Vec join_high(Vec a, Vec b) { return FASTIO_X86(shuffle_ps)(a, b, 0xEE); }
FASTIO_INLINE Vec square_root(Vec v) { return FASTIO_X86(sqrt_ps)(v); }
FASTIO_INLINE Vec maximum(Vec a, Vec b) { return FASTIO_X86(max_ps)(a, b); }
FASTIO_INLINE Vec to_float(IntVec v) { return __builtin_convertvector(v, Vec); }
FASTIO_INLINE void stream(Vec v, float* aligned) { FASTIO_X86(stream_ps)(aligned, v); }
FASTIO_INLINE void finish_streaming() { _mm_sfence(); }
#elif defined(__aarch64__)
FASTIO_INLINE Vec interleave_low(Vec a, Vec b) { return vzip1q_f32(a, b); }
FASTIO_INLINE Vec interleave_high(Vec a, Vec b) { return vzip2q_f32(a, b); }
FASTIO_INLINE Vec join_low(Vec a, Vec b) { return Vec{a[0], a[1], b[0], b[1]}; }
FASTIO_INLINE Vec join_high(Vec a, Vec b) { return Vec{a[2], a[3], b[2], b[3]}; }
FASTIO_INLINE Vec square_root(Vec v) { return vsqrtq_f32(v); }
FASTIO_INLINE Vec maximum(Vec a, Vec b) { return vmaxq_f32(a, b); }
FASTIO_INLINE Vec to_float(IntVec v) { return __builtin_convertvector(v, Vec); }
// Arm cores notice runs of whole-line stores by themselves.
FASTIO_INLINE void stream(Vec v, float* aligned) { vst1q_f32(aligned, v); }
FASTIO_INLINE void finish_streaming() {}
#else
#error "fastio's kernels need x86-64 or aarch64"
#endif

FASTIO_INLINE Vec splat(float value) { return value - Vec{}; }

FASTIO_INLINE Vec load(const float* at) {
  Vec v;
  __builtin_memcpy(&v, at, sizeof v);
  return v;
}

// load(pair + shift), where `pair` is two aligned vectors and `shift` a constant.
FASTIO_INLINE Vec load_shifted(const float* pair, int shift) {
#if FASTIO_LANES == 16
  // At this width, every such load would straddle two cache lines.
  const IntVec lanes = IntVec{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + shift;
  if (shift) return _mm512_permutex2var_ps(load(pair), (__m512i)lanes, load(pair + kLanes));
#endif
  return load(pair + shift);
}

FASTIO_INLINE void store(Vec v, float* at) { __builtin_memcpy(at, &v, sizeof v); }

// Transposes the 4 x 4 matrix in each quad.
FASTIO_INLINE void transpose_quads(Vec (&v)[4]) {
  const Vec low01 = interleave_low(v[0], v[1]), high01 = interleave_high(v[0], v[1]);
  const Vec low23 = interleave_low(v[2], v[3]), high23 = interleave_high(v[2], v[3]);
  v[0] = join_low(low01, low23);
  v[1] = join_high(low01, low23);
  v[2] = join_low(high01, high23);
  v[3] = join_high(high01, high23);
}

// Each of four floats in every lane of a vector of its own.
FASTIO_INLINE void splat_each(const float* four, Vec (&v)[4]) {
#if FASTIO_LANES == 8
  // One load in place of four, for loops that loads hold back.
  const Vec all = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(four));
  v[0] = _mm256_permute_ps(all, 0x00), v[1] = _mm256_permute_ps(all, 0x55);
  v[2] = _mm256_permute_ps(all, 0xAA), v[3] = _mm256_permute_ps(all, 0xFF);
#else
  for (int i = 0; i < 4; ++i) v[i] = splat(four[i]);
#endif
}

// Natural logarithms of positive normal numbers, within about one unit in the last place. Each is
// one long chain of operations, and the CPU overlaps several only if their steps are interleaved.
// Other work may go between the halves, while the divisions run.
template <int Count>
struct Logarithms {
  Vec ratios[Count], octaves[Count];

  FASTIO_INLINE void start(const Vec (&x)[Count]) {
    constexpr int32_t kRootHalfBits = 0x3F3504F3;
    each([&](int i) FASTIO_INLINE_LAMBDA {
      // x = mantissa * 2^exponent, with the mantissa between the roots of 1/2 and 2.
      const IntVec exponent = ((IntVec)x[i] - kRootHalfBits) >> 23;
      const Vec mantissa = (Vec)((IntVec)x[i] - exponent * (1 << 23));
      ratios[i] = (mantissa - 1.0f) / (mantissa + 1.0f);
      octaves[i] = to_float(exponent);
    });
  }

  FASTIO_INLINE void finish(Vec (&y)[Count]) const {
    // ln m = 2 atanh(ratio), and |ratio| < 0.172, so five terms of the series are enough.
    Vec squares[Count];
    each([&](int i)
             FASTIO_INLINE_LAMBDA { squares[i] = ratios[i] * ratios[i], y[i] = splat(2.0f / 9); });
    FASTIO_UNROLL
    for (int term = 7; term > 0; term -= 2) {
      each([&](int i) FASTIO_INLINE_LAMBDA { y[i] = 2.0f / term + squares[i] * y[i]; });
    }
    // ln 2 in two parts; the first is short, so that its product with the exponent is exact.
    each([&](int i)
             FASTIO_INLINE_LAMBDA { y[i] = ratios[i] * y[i] + octaves[i] * 0.00174093056f; });
    each([&](int i) FASTIO_INLINE_LAMBDA { y[i] += octaves[i] * 0.69140625f; });
  }

  template <typename Step>
  static FASTIO_INLINE void each(Step step) {
    FASTIO_UNROLL
    for (int i = 0; i < Count; ++i) step(i);
  }
};

template <int Count>
FASTIO_INLINE void take_logarithms(Vec (&x)[Count]) {
  Logarithms<Count> logarithms;
  logarithms.start(x);
  logarithms.finish(x);
}

template <typename T>
FASTIO_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
FASTIO_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

FASTIO_INLINE int64_t tiles_of(int64_t frames) { return (frames + kLanes - 1) / kLanes; }

}  // namespace
}  // namespace fastio
