// Counts the frames of a stream, since no header gives a length that can be trusted.
#pragma once

#include "audio/mp3/frames.h"
#include "audio/seek_table.h"

namespace fastio::mp3 {

struct Stream {
  Format format;
  int free_bytes;  // as parse_header takes it
  int64_t frames;
  int64_t first_sample;  // decoded samples before this one are the encoder's delay
  int64_t samples;
  bool states_length;

  // As a seek table keeps them. Change the kind along with their meaning.
  static constexpr const char* kTableKind = "mp3-2";
  std::vector<int64_t> to_facts() const;
  static Stream from_facts(const std::vector<int64_t>& facts);
};

// The first frame's byte, or none if the clip is not a Layer III stream, bare or in a WAV file.
std::optional<int64_t> find_first_frame(BlockReader& blocks, int64_t position);

// The points of the result count frames, not samples.
Scan scan_frames(BlockReader& blocks, int64_t first_frame_byte);

// The same by a Xing or Info tag that accounts for all of the file. Only frames of one bit rate
// give points, and those may be off by kMaxStatedErrorBytes.
constexpr int kMaxStatedErrorBytes = 2;
std::optional<Scan> stated_frames(BlockReader& blocks, int64_t first_frame_byte);
// Just the length, of the stream at `start`.
std::optional<AudioInfo> stated_info(const ByteSource& bytes, int64_t start,
                                     const AudioLimits& limits);

}  // namespace fastio::mp3
