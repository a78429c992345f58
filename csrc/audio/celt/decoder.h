// A decoder for Opus streams whose packets are all CELT. Spans with a SILK, hybrid or empty
// packet, and streams whose channels are rearranged or more than two, stay with libopus.
//
// decoder.cpp splits packets into frames, and tile.h takes 32 of them through these steps:
//
//   parser.h     Reads every symbol, and lists each band's leaves: the parts that are not halved
//                further. This is serial, and takes most of the time.
//   pulses.h     The tile's leaves are sorted by size, and each lane decodes and rotates one.
//   spectrum.h   Fills gaps, then applies stereo, energies and the mix to mono in one pass.
//   synthesis.h  Each lane has one block's inverse MDCT. De-emphasis computes only kept samples.
//
// Bands above half the sample rate are parsed but not rebuilt. So are the frames before a segment,
// except those that the post-filter's echoes carry into it. The tests hold the range decoder's
// final state, which is RFC 6716's test of a decoder, to libopus's for every packet.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "audio/celt/kernels.h"

namespace fastio::celt {

// Appends the frames of `packet`, which point into it. False, with `frames` in any state, unless
// it is a valid CELT packet in which no frame stands for a lost one.
bool add_frames(std::string_view packet, std::vector<CodedFrame>& frames);

struct Stream {
  int channels;     // 1 or 2; each frame may have either
  int sample_rate;  // to decode at: 8, 12, 16, 24 or 48 kHz
  int gain;         // in 1/256 dB
};

int64_t samples_of(const std::vector<CodedFrame>& frames, int sample_rate);

// Writes the `count` samples that follow the first `skip`, all of which `frames` must hold.
// `channel` is as for AudioReader::read; with kAllChannels, rows are `out_stride` apart.
void decode(const std::vector<CodedFrame>& frames, const Stream& stream, int64_t skip,
            int64_t count, int channel, float* out, int64_t out_stride);

// The range decoder's state at the end of each frame, which is the standard's test of a parser.
std::vector<uint32_t> final_ranges(const std::vector<CodedFrame>& frames);

}  // namespace fastio::celt
