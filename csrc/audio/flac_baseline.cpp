#define FASTIO_LANES 4
#include "audio/flac_parse.h"
#include "audio/flac_predict.h"

const fastio::flac::Kernels fastio::flac::kBaselineKernels{parse_frame, predict, write_frame};
