#pragma once

#include "audio/bytes.h"

namespace fastio {

// The FLAC stream at `start`, whose source the reader takes over. Null if it is something else.
std::unique_ptr<AudioReader> open_flac(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                       const AudioLimits& limits);

}  // namespace fastio
