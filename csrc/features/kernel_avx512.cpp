// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#define FASTIO_LANES 16
#include "features/kernel.h"

const fastio::Kernel fastio::kAvx512Kernel = fastio::kThisKernel;
