#include "cache/convert_kernels.h"
#include "simd_level.h"

namespace fastio {

const Converters& converters() {
#if defined(__x86_64__)
  if (simd_level() != SimdLevel::kBaseline) return kAvx2Converters;
#endif
  return kConverters;
}

}  // namespace fastio
