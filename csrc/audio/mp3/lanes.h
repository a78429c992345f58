// The vector operations that the decoder needs beyond those of the feature kernel.
#pragma once

#include "audio/mp3/kernels.h"
#include "features/vector.h"

#define FASTIO_UNROLL_ALL _Pragma("GCC unroll 36")

namespace fastio::mp3 {
namespace {

typedef uint32_t BitsVec __attribute__((vector_size(4 * kLanes)));

FASTIO_INLINE IntVec load_ints(const void* at) {
  IntVec v;
  __builtin_memcpy(&v, at, sizeof v);
  return v;
}

FASTIO_INLINE Vec keep_where(IntVec mask, Vec v) { return (Vec)(mask & (IntVec)v); }

FASTIO_INLINE bool any(IntVec mask) {
#if defined(__x86_64__)
  return FASTIO_X86(movemask_ps)((Vec)mask) != 0;
#else
  return vmaxvq_u32((uint32x4_t)mask) != 0;
#endif
}

FASTIO_INLINE Vec gather(const float* table, IntVec indices) {
  Vec v;
  FASTIO_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = table[indices[lane]];
  return v;
}

// gather, for indices below 8.
FASTIO_INLINE Vec gather_of_8(const float* table, IntVec indices) {
#if FASTIO_LANES == 8
  return _mm256_permutevar8x32_ps(load(table), (__m256i)indices);
#else
  return gather(table, indices);
#endif
}

// What each lane's previous granule had in `v`. `carry` takes the last lane to the next tile.
FASTIO_INLINE Vec from_previous_lane(Vec v, float& carry) {
#if FASTIO_LANES == 8
  const Vec turned = _mm256_permutevar8x32_ps(v, _mm256_setr_epi32(7, 0, 1, 2, 3, 4, 5, 6));
  const Vec moved = _mm256_blend_ps(turned, _mm256_broadcast_ss(&carry), 1);
#else
  const Vec turned = {v[3], v[0], v[1], v[2]};
  Vec moved = turned;
  moved[0] = carry;
#endif
  carry = turned[0];
  return moved;
}

FASTIO_INLINE Vec reversed(Vec v) {
#if FASTIO_LANES == 8
  return _mm256_permutevar8x32_ps(v, _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
#else
  return Vec{v[3], v[2], v[1], v[0]};
#endif
}

// Keeps the compiler from loading `v` again for each use, which would make loads the limit.
FASTIO_INLINE Vec in_register(Vec v) {
#if defined(__x86_64__)
  asm("" : "+x"(v));
#endif
  return v;
}

// Keeps the compiler from carrying what a filter loaded for one tap over to the next, for which
// it has no registers left.
template <typename T>
FASTIO_INLINE const T* opaque(const T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// At least 57 bits from `bit` on, at the top.
FASTIO_INLINE uint64_t bits_at(const uint8_t* data, uint32_t bit) {
  uint64_t word;
  __builtin_memcpy(&word, data + bit / 8, sizeof word);
  return __builtin_bswap64(word) << bit % 8;
}

// Takes up to 32 bits from the top of `word`.
FASTIO_INLINE uint32_t take_bits(uint64_t& word, int count) {
  const uint32_t taken = word >> 1 >> (63 - count);
  word <<= count;
  return taken;
}

}  // namespace
}  // namespace fastio::mp3
