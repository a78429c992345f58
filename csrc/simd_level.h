// Which build of the kernels runs.
#pragma once

namespace fastio {

enum class SimdLevel { kBaseline, kAvx2, kAvx512 };

SimdLevel best_simd_level();
SimdLevel simd_level();
// Throws std::invalid_argument if this CPU lacks the level.
void set_simd_level(SimdLevel level);

}  // namespace fastio
