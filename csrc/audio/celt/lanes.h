// The vector operations that the decoder needs beyond those of the feature kernel.
#pragma once

#include "features/vector.h"

namespace fastio::celt {
namespace {

typedef uint32_t BitsVec __attribute__((vector_size(4 * kLanes)));

FASTIO_INLINE BitsVec load_bits(const uint32_t* at) {
  BitsVec v;
  __builtin_memcpy(&v, at, sizeof v);
  return v;
}

// The mask of the first `count` lanes.
FASTIO_INLINE IntVec first_lanes(int count) {
  constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
  return (IntVec)load_bits(kNumbers) < count;
}

FASTIO_INLINE Vec keep_where(IntVec mask, Vec v) { return (Vec)(mask & (IntVec)v); }

// Stores no more than `count` lanes, though it reads and writes them all.
FASTIO_INLINE void store_first(Vec v, int count, float* at) {
  store(first_lanes(count) ? v : load(at), at);
}

#if FASTIO_LANES == 8
FASTIO_INLINE Vec reversed(Vec v) { return Vec{v[7], v[6], v[5], v[4], v[3], v[2], v[1], v[0]}; }
#else
FASTIO_INLINE Vec reversed(Vec v) { return Vec{v[3], v[2], v[1], v[0]}; }
#endif

// Each lane trades places with the one `Distance` away.
template <int Distance, typename V>
FASTIO_INLINE V swapped(V v) {
  constexpr int d = Distance % kLanes;
#if FASTIO_LANES == 8
  return V{v[d], v[1 ^ d], v[2 ^ d], v[3 ^ d], v[4 ^ d], v[5 ^ d], v[6 ^ d], v[7 ^ d]};
#else
  return V{v[d], v[1 ^ d], v[2 ^ d], v[3 ^ d]};
#endif
}

FASTIO_INLINE float sum_of(Vec v) {
  if (kLanes == 8) v += swapped<4>(v);
  v += swapped<2>(v);
  return v[0] + v[1];
}

FASTIO_INLINE int largest_of(IntVec v) {
  const auto larger_lanes = [](IntVec a, IntVec b) FASTIO_INLINE_LAMBDA { return a > b ? a : b; };
  v = larger_lanes(v, swapped<4>(v));
  v = larger_lanes(v, swapped<2>(v));
  return larger_lanes(v, swapped<1>(v))[0];
}

// Powers of two, to within two units in the last place. Exponents are kept to between -64 and 32.
FASTIO_INLINE Vec power_of_two(Vec exponents) {
  exponents = -maximum(-maximum(exponents, splat(-64)), splat(-32));
  const IntVec whole = __builtin_convertvector(exponents + 64.5f, IntVec) - 64;
  const Vec x = (exponents - to_float(whole)) * 0.69314718056f;
  Vec sum = splat(1);
  FASTIO_UNROLL
  for (int term = 7; term > 0; --term) sum = 1 + sum * (x * (1.0f / term));
  return sum * (Vec)((whole + 127) << 23);
}

// Moves four floats of each row to and from its lane of four vectors. The rows lie in one array.
FASTIO_INLINE void load_columns(float* const* rows, int at, Vec (&v)[4]) {
  FASTIO_UNROLL
  for (int i = 0; i < 4; ++i) v[i] = load_quads(rows[i] + at, rows[(i + 4) % kLanes] - rows[i]);
  transpose_quads(v);
}

FASTIO_INLINE void store_columns(Vec (&v)[4], float* const* rows, int at) {
  transpose_quads(v);
  FASTIO_UNROLL
  for (int i = 0; i < 4; ++i) store_quads(v[i], rows[i] + at, rows[(i + 4) % kLanes] - rows[i]);
}

}  // namespace
}  // namespace fastio::celt
