#include "simd_level.h"

#include <atomic>
#include <stdexcept>

namespace fastio {
namespace {

std::atomic<SimdLevel> chosen_level{best_simd_level()};

}  // namespace

SimdLevel best_simd_level() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with these also has the LZCNT and MOVBE that setup.py allows.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("pclmul");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl")) {
    return SimdLevel::kAvx512;
  }
  if (avx2) return SimdLevel::kAvx2;
#endif
  return SimdLevel::kBaseline;
}

SimdLevel simd_level() { return chosen_level.load(std::memory_order_relaxed); }

void set_simd_level(SimdLevel level) {
  if (level > best_simd_level()) throw std::invalid_argument("this CPU lacks that SIMD level");
  chosen_level.store(level, std::memory_order_relaxed);
}

}  // namespace fastio
