// Vectors as wide as the instruction set that the including file is compiled for.
#pragma once

#include <cstdint>

namespace fastio {
namespace {

#if defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef uint32_t Lanes __attribute__((vector_size(4 * kLanes)));
typedef float FloatLanes __attribute__((vector_size(4 * kLanes)));
typedef int32_t SignedLanes __attribute__((vector_size(4 * kLanes)));

#if defined(__clang__)
#define FASTIO_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define FASTIO_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Lanes{__VA_ARGS__})
#endif
// The same pattern in each 128-bit half, given as indices into a pair of four-lane vectors.
#if defined(__AVX2__)
#define FASTIO_WEAVE(a, b, i, j, k, l)                                                      \
  FASTIO_SHUFFLE(a, b, i + (i & 4), j + (j & 4), k + (k & 4), l + (l & 4), i + (i & 4) + 4, \
                 j + (j & 4) + 4, k + (k & 4) + 4, l + (l & 4) + 4)
#else
#define FASTIO_WEAVE FASTIO_SHUFFLE
#endif

// Transposes the 4 x 4 block in each 128-bit half.
inline void transpose(Lanes (&v)[4]) {
  const Lanes a = FASTIO_WEAVE(v[0], v[1], 0, 4, 1, 5), b = FASTIO_WEAVE(v[0], v[1], 2, 6, 3, 7);
  const Lanes c = FASTIO_WEAVE(v[2], v[3], 0, 4, 1, 5), d = FASTIO_WEAVE(v[2], v[3], 2, 6, 3, 7);
  v[0] = FASTIO_WEAVE(a, c, 0, 1, 4, 5);
  v[1] = FASTIO_WEAVE(a, c, 2, 3, 6, 7);
  v[2] = FASTIO_WEAVE(b, d, 0, 1, 4, 5);
  v[3] = FASTIO_WEAVE(b, d, 2, 3, 6, 7);
}

}  // namespace
}  // namespace fastio
