#define FASTIO_LANES 8
#include "audio/mp3/tile.h"

const fastio::mp3::Kernel fastio::mp3::kAvx2Kernel = fastio::mp3::kThisKernel;
