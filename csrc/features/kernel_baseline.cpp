#define FASTIO_LANES 4
#include "features/kernel.h"

const fastio::Kernel fastio::kBaselineKernel = fastio::kThisKernel;
