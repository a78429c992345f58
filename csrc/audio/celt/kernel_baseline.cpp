#define FASTIO_LANES 4
#include "audio/celt/tile.h"

const fastio::celt::Kernel fastio::celt::kBaselineKernel = fastio::celt::kThisKernel;
