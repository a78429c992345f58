#define FASTIO_LANES 4
#include "audio/mp3/tile.h"

const fastio::mp3::Kernel fastio::mp3::kBaselineKernel = fastio::mp3::kThisKernel;
