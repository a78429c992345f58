#define FASTIO_LANES 8
#include "audio/resampler_kernel.h"

const fastio::ResampleKernel fastio::kAvx2ResampleKernel = kThisLevel;
