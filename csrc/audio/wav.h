#pragma once

#include "audio/bytes.h"

namespace fastio {

// The WAV file (RIFF, RIFX, RF64 or BW64) at `start`, whose source the reader takes over. Null if
// the bytes are something else or hold a compressed codec.
std::unique_ptr<AudioReader> open_wav(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                      const AudioLimits& limits);

}  // namespace fastio
