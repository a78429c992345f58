// From the packets of a span, whichever container they are in, to its samples.
#pragma once

#include <functional>

#include "audio/codec/codec.h"

namespace fastio {

// Takes a packet and the samples that it gives: `count` from `first`, which counts from the start
// of the span. So it is negative for the packets that a decoder only warms up on.
using TakePacket = std::function<void(Packet, int64_t first, int count)>;
// Gives the packets in order.
using SpanPackets = std::function<void(const TakePacket&)>;

struct SpanOutput {
  int64_t count;
  int channel;  // as for AudioReader::read
  float* samples;
  int64_t stride;  // between the rows of kAllChannels
};

// Whether the library that the codec needs, if any, is at hand.
bool can_decode(CodecKind kind);

// Whether libavcodec decodes it.
inline bool needs_ffmpeg(CodecKind kind) {
  return kind == CodecKind::kAac || kind == CodecKind::kVorbis;
}

// `sample_rate` is the codec's own, or for Opus one of kOpusRates.
void decode_span(const Codec& codec, int sample_rate, const SpanPackets& packets,
                 const SpanOutput& out);

// Fills in the rate, the channels and the packets' length.
void measure_aac(Codec& codec, Packet first);

// The rate to decode Opus at, for a caller that will resample to `wanted_rate`.
int opus_decoding_rate(int own_rate, int coded_rate, int wanted_rate);

}  // namespace fastio
