// Random numbers as a hash of where they are used; see fastio/augment/draws.py.
#pragma once

#include <cstdint>

namespace fastio {
namespace {

// Output `number` of SplitMix64 from `key`.
inline uint64_t random_bits(uint64_t key, uint64_t number) {
  uint64_t state = key + (number + 1) * 0x9E3779B97F4A7C15;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return state ^ (state >> 31);
}

// In [0, 1).
inline double uniform(uint64_t key, uint64_t number) {
  return (random_bits(key, number) >> 11) * 0x1p-53;
}

}  // namespace
}  // namespace fastio
