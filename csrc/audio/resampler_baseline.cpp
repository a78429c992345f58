#define FASTIO_LANES 4
#include "audio/resampler_kernel.h"

const fastio::ResampleKernel fastio::kBaselineResampleKernel = kThisLevel;
