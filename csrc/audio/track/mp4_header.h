// What the `moov` box says of the first audio track.
#pragma once

#include "audio/track/boxes.h"

namespace fastio::track::mp4 {

// The part of the track that an edit list plays.
struct Edit {
  double start_seconds;
  double seconds;       // 0 if it is not stated
  double tick_seconds;  // to which that is rounded
};

// iTunes's gapless tag, in samples.
struct Gapless {
  double delay, padding, length;
};

struct Header {
  Codec codec;
  uint32_t track_id = 0;
  double timescale = 0;
  std::optional<Edit> edit;
  Box movie;
  Box fragment_defaults;  // `mvex`, which only a fragmented file has
  Box sizes, chunk_offsets, chunk_runs, durations;
};

// None if the track is not one that is read here.
std::optional<Header> parse_header(ByteWindow& file, const Box& movie);

std::optional<Gapless> find_gapless_tag(ByteWindow& file, const Box& movie);

}  // namespace fastio::track::mp4
