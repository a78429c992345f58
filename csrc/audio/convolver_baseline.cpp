#define FASTIO_LANES 4
#include "audio/convolver_kernel.h"

const fastio::ConvolveKernel fastio::kBaselineConvolveKernel = kThisLevel;
