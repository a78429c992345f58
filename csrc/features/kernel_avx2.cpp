#define FASTIO_LANES 8
#include "features/kernel.h"

const fastio::Kernel fastio::kAvx2Kernel = fastio::kThisKernel;
