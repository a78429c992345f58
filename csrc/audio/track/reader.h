// AAC, Opus, Vorbis and FLAC in MP4 or Matroska, and bare AAC.
#pragma once

#include <memory>
#include <optional>

#include "audio/bytes.h"

namespace fastio {

// Null if the bytes at `start` are something else, or if their codec's library is missing.
// Otherwise the reader takes `bytes`.
std::unique_ptr<AudioReader> open_track(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                        const AudioLimits& limits, int wanted_rate);

// What the header of a long Matroska file states, where open_track would read all of the file.
std::optional<AudioInfo> stated_track_info(const ByteSource& bytes, HeaderWindow& window,
                                           int64_t start, const AudioLimits& limits);

}  // namespace fastio
