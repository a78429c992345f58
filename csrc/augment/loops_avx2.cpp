#include "augment/loops_kernel.h"

const fastio::SampleLoops fastio::kAvx2SampleLoops = kThisLevel;
