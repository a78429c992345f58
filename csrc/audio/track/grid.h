// An Opus track whose index puts every entry a whole number of packets from the start, as FFmpeg's
// and YouTube's do. There a timestamp gives a packet's exact sample, so a span can be found without
// counting the packets before it. A scan follows the same rule, and so the two always agree.
#pragma once

#include <optional>
#include <vector>

#include "audio/seek_table.h"
#include "audio/track/container.h"

namespace fastio::track {

struct Grid {
  double first_seconds;  // the first packet's timestamp
  int packet_samples;    // the first packet's

  // Null for any other track. `points` gets one for each entry of the index.
  static std::optional<Grid> of(const Container& container, ByteWindow& file,
                                std::vector<SeekPoint>* points = nullptr);

  // Where a packet starts, unless its timestamp is off the grid.
  std::optional<int64_t> position_at(double seconds) const;
  // Whether a packet that is counted to start at `position` is what the grid says.
  bool fits(const StoredPacket& packet, int64_t position, int samples) const;
};

// The first packet's grid, whether or not the track keeps to it.
std::optional<Grid> first_packet_grid(const Container& container, ByteWindow& file);

// What a scan would find, from the index and the packets after its last entry.
std::optional<Scan> scan_by_grid(const Container& container, const ByteSource& bytes);

}  // namespace fastio::track
