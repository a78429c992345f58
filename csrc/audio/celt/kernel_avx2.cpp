#define FASTIO_LANES 8
#include "audio/celt/tile.h"

const fastio::celt::Kernel fastio::celt::kAvx2Kernel = fastio::celt::kThisKernel;
