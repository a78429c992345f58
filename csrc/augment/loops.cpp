#include "augment/loops.h"

#include "simd_level.h"

const fastio::SampleLoops& fastio::sample_loops() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2SampleLoops;
#endif
  return kBaselineSampleLoops;
}
