#pragma once

#include "audio/bytes.h"

namespace fastio {

// Null unless Ogg Opus, Vorbis or FLAC begins at `start` and its decoder is at hand. Otherwise the
// reader takes `bytes`.
std::unique_ptr<AudioReader> open_ogg(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                      const AudioLimits& limits, int wanted_rate);

}  // namespace fastio
