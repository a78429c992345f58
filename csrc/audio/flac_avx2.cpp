#define FASTIO_LANES 8
#include "audio/flac_parse.h"
#include "audio/flac_predict.h"

const fastio::flac::Kernels fastio::flac::kAvx2Kernels{parse_frame, predict, write_frame};
