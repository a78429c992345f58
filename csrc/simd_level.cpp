#include "simd_level.h"

#include <atomic>
#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace fastio {
namespace {

std::atomic<SimdLevel> chosen_level{best_simd_level()};

}  // namespace

SimdLevel best_simd_level() {
#if defined(__x86_64__)
  // Not __builtin_cpu_supports, which finds nothing in a build by Zig.
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned basic = 0, extended = 0, saved_registers = 0, unused;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid_count(7, 0, &unused, &extended, &unused, &unused);
  if (basic & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(saved_registers), "=d"(unused) : "c"(0));
  constexpr unsigned kYmmRegisters = 0x06, kZmmRegisters = 0xE0;
  // Every CPU with these also has the LZCNT and MOVBE that setup.py allows.
  if (has(saved_registers, kYmmRegisters) && has(basic, bit_FMA | bit_PCLMUL) &&
      has(extended, bit_AVX2 | bit_BMI2)) {
    const bool is_wide =
        has(saved_registers, kZmmRegisters) && has(extended, bit_AVX512F | bit_AVX512VL);
    return is_wide ? SimdLevel::kAvx512 : SimdLevel::kAvx2;
  }
#endif
  return SimdLevel::kBaseline;
}

SimdLevel simd_level() { return chosen_level.load(std::memory_order_relaxed); }

void set_simd_level(SimdLevel level) {
  if (level > best_simd_level()) throw std::invalid_argument("this CPU lacks that SIMD level");
  chosen_level.store(level, std::memory_order_relaxed);
}

}  // namespace fastio
