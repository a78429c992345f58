// A decoder for MPEG-1, 2 and 2.5 Layer III, with every stereo mode and block type, and free format.
//
// scan.cpp finds and counts the frames, and reader.cpp hands them to the kernel in tiles. Each SIMD
// lane holds one granule: eight with AVX2, and otherwise four. No lane's arithmetic depends on its
// neighbours or its place, which is why segments are exact.
//
//   huffman.h    The lanes take turns at finding where each code ends, so their look-ups overlap.
//   tile.h       Channels are mixed as spectra. The mean of mid and side never decodes the side.
//   hybrid.h     Each lane has its own window, so block types need no branches.
//   synthesis.h  A 32-point DCT in each lane, and a window in which each load serves two samples.
//
// A stream that starts in the middle begins at its first whole frame, and frames whose data lay in
// the lost part are silent. An incomplete last frame is left out, unless a header promises more.
// Without a count of frames, zeros at the end mean a broken download if they are over 64 KiB, or
// over 1 KiB and a quarter of the audio. Other bytes between frames mean damage.
#pragma once

#include "audio/bytes.h"

namespace fastio {

// The MPEG Layer III stream at `start`, whose source the reader takes over. Null if it is something
// else. With a `wanted_rate`, the subbands that resampling to it would remove are left out.
std::unique_ptr<AudioReader> open_mp3(ByteSource& bytes, int64_t start, const AudioLimits& limits,
                                      int wanted_rate);

}  // namespace fastio
