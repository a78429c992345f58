// The check that a clip's channels do not cancel in their mean, for every decoder. A miswired
// cable or a careless export leaves one channel the negative of the other.
#pragma once

#include <cstdint>
#include <memory>

#include "audio/reader.h"

namespace fastio {

// `reader`, with the check after each read of kChannelMean. One of a single channel is unchanged.
std::unique_ptr<AudioReader> with_mixdown_check(std::unique_ptr<AudioReader> reader);

// Adds a channel to the sum of those before it. The last one turns the sum into their mean.
void add_to_mean(const float* values, int64_t count, int channel, int channels, float* mean);

// The same check of a library's samples.
void check_mixdown(const float* interleaved, int64_t samples, int channels, const float* mean);

}  // namespace fastio
