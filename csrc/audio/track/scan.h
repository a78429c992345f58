// One pass over a track's packets that counts their samples. Counting, where timestamps are rounded
// or jitter, keeps a segment at its place in the whole.
#pragma once

#include <vector>

#include "audio/seek_table.h"
#include "audio/track/container.h"

namespace fastio::track {

// Samples that are played without a break. Between runs there is silence, where the timestamps
// pause, or nothing, where padding is dropped.
struct Run {
  int64_t first;  // in the audio; negative within the encoder's delay
  int64_t end;
  int64_t shift;  // added, it gives the position among all the samples that the packets give
};

// What the seek table keeps besides its points, all at the codec's clock. A point is a packet's
// place, with the position at that packet's end.
struct Timeline {
  int64_t clock_rate;
  int channels;
  int packet_samples;
  int64_t samples;
  bool states_length;
  std::vector<Run> runs;

  static Timeline of_facts(const std::vector<int64_t>& facts);
  std::vector<int64_t> facts() const;
};

// Changes with the meaning of the facts or points.
constexpr char kTableKind[] = "track-2";

// As Codec::samples_of, but it reads no bytes where the count is fixed.
inline int samples_of(Codec& codec, ByteWindow& file, const StoredPacket& packet) {
  if (packet.size_bytes == 0) return -1;
  if (codec.packet_samples) return codec.packet_samples;
  return codec.samples_of(file.view(packet.byte, std::min<int64_t>(packet.size_bytes, 16)));
}

// The container's codec with its true format, and for Opus its clock as the rate.
Codec measured_codec(const Container& container, ByteWindow& file);

Scan scan_track(const Container& container, const ByteSource& bytes, const AudioLimits& limits);

}  // namespace fastio::track
