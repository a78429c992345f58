#include "audio/pcm_kernels.h"

const fastio::PcmKernels fastio::kAvx2PcmKernels = kThisLevel;
