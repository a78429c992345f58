// The first audio track of a file: its codec, and where its packets are.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "audio/bytes.h"
#include "audio/codec/codec.h"

namespace fastio::track {

struct StoredPacket {
  int64_t byte = 0;
  int64_t size_bytes = 0;
  // Where a walk can start with this packet, in the container's own terms.
  std::optional<int64_t> place;
  // The rest is known only to a walk from the start, and only where the container states it.
  std::optional<double> seconds;
  double duration_seconds = 0;
  double padding_seconds = 0;  // at its end
};

// What a walk over all packets has found.
struct Tally {
  double counted_seconds = 0;  // of all their samples
  double first_seconds = 0;    // the first timestamp
  StoredPacket last;
  double last_counted_seconds = 0;
};

// Which of the track's samples are its audio.
struct Trim {
  double delay_seconds = 0;
  double padding_seconds = 0;
  bool states_length = false;
};

// A place at which the container's own index says that a walk can start.
struct IndexEntry {
  double seconds;
  int64_t place;
};

class Container {
 public:
  // Returns whether to go on.
  using Visit = std::function<bool(const StoredPacket&)>;

  virtual ~Container() = default;

  // Visits the packets in order, from one's place or else from the start. Each lies within the
  // file. Damage, and a cut that the container can tell, throw.
  virtual void walk(ByteWindow& file, std::optional<int64_t> place, const Visit& visit) const = 0;
  virtual Trim trim(ByteWindow& file, const Tally& tally) const = 0;
  // The length that the header gives, if it is to be trusted and saves reading the whole file.
  virtual std::optional<double> stated_seconds(ByteWindow&) const { return std::nullopt; }

  // In order. Empty unless it is for this track alone, and the file is complete.
  virtual std::vector<IndexEntry> index(ByteWindow&) const { return {}; }
  // Whether a place is a byte of the file.
  virtual bool has_byte_places() const { return true; }
  // Whether a walk reads only the header's tables.
  virtual bool lists_packets() const { return false; }

  Codec codec;
};

// Each is null if the file holds what is left to FFmpeg, such as another codec.
std::unique_ptr<Container> parse_adts(ByteWindow& file, int64_t start);
std::unique_ptr<Container> parse_matroska(ByteWindow& file, int64_t start);
std::unique_ptr<Container> parse_mp4(ByteWindow& file);

[[noreturn]] void fail_damaged(const char* what, int64_t byte);
[[noreturn]] void fail_cut_off(int64_t held_bytes, int64_t promised_bytes);

}  // namespace fastio::track
