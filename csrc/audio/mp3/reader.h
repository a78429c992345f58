#pragma once

#include "audio/bytes.h"

namespace fastio {

// The MPEG Layer III stream at `start`, whose source the reader takes over. Null if it is something
// else. With a `wanted_rate`, the subbands that resampling to it would remove are left out.
std::unique_ptr<AudioReader> open_mp3(ByteSource& bytes, int64_t start, const AudioLimits& limits,
                                      int wanted_rate);

}  // namespace fastio
