#include "cache/convert_kernels.h"

const fastio::Converters fastio::kAvx2Converters = fastio::kConverters;
