// Ogg Opus, decoded by a libopus that is found at run time.
#pragma once

#include <memory>
#include <string>

#include "audio/bytes.h"
#include "audio/reader.h"

namespace fastio {

// Uses the library at `path`, a name as dlopen takes it, from now on. Returns its version, or
// nothing if it cannot be loaded; then Opus has no native decoder.
std::string use_libopus(const std::string& path);

// Null unless Ogg Opus begins at `start` and libopus is in use. Otherwise it takes `bytes`.
std::unique_ptr<AudioReader> open_opus(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                       const AudioLimits& limits, int wanted_rate);

}  // namespace fastio
