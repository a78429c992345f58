#include "augment/loops_kernel.h"

const fastio::SampleLoops fastio::kBaselineSampleLoops = kThisLevel;
