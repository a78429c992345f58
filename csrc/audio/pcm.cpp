#include "audio/pcm_kernels.h"
#include "error.h"
#include "simd_level.h"

namespace fastio {

const PcmKernels kBaselinePcmKernels = kThisLevel;

const PcmKernels& pcm_kernels() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2PcmKernels;
#endif
  return kBaselinePcmKernels;
}

void check_finite(const float* values, int64_t count) {
  if (!pcm_kernels().all_finite(values, count)) throw ClipError("it holds NaN or infinite samples");
}

}  // namespace fastio
