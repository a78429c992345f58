#define FASTIO_LANES 8
#include "audio/convolver_kernel.h"

const fastio::ConvolveKernel fastio::kAvx2ConvolveKernel = kThisLevel;
