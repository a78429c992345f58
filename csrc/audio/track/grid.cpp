#include "audio/track/grid.h"

#include <algorithm>
#include <cmath>

#include "audio/track/scan.h"

namespace fastio::track {
namespace {

// Timestamps are in milliseconds, and writers round the first another way than the rest. Opus's
// shortest packet is over twice as long.
constexpr double kMaxRoundingSeconds = 0.0012;
// A recorder's jitter does not put so many on the grid by chance.
constexpr size_t kMinEntries = 8;
constexpr double kMinPacketSeconds = 0.02;
constexpr double kMaxSeconds = 1e8;

}  // namespace

std::optional<Grid> first_packet_grid(const Container& container, ByteWindow& file) {
  std::optional<Grid> grid;
  Codec codec = container.codec;
  container.walk(file, std::nullopt, [&](const StoredPacket& packet) {
    if (packet.seconds) grid = Grid{*packet.seconds, samples_of(codec, file, packet)};
    return false;
  });
  return grid && grid->packet_samples >= kMinPacketSeconds * kOpusClockRate ? grid : std::nullopt;
}

std::optional<Grid> Grid::of(const Container& container, ByteWindow& file,
                             std::vector<SeekPoint>* points) {
  if (container.codec.kind != CodecKind::kOpus) return std::nullopt;
  const std::vector<IndexEntry> entries = container.index(file);
  if (entries.size() < kMinEntries) return std::nullopt;
  const std::optional<Grid> grid = first_packet_grid(container, file);
  if (!grid) return std::nullopt;
  int64_t previous = -1;
  for (const IndexEntry& entry : entries) {
    const std::optional<int64_t> position = grid->position_at(entry.seconds);
    if (!position || *position <= previous || (previous < 0 && *position)) return std::nullopt;
    previous = *position;
    if (points) points->push_back({*position + grid->packet_samples, entry.place});
  }
  return grid;
}

std::optional<int64_t> Grid::position_at(double seconds) const {
  const double elapsed = seconds - first_seconds;
  if (!(elapsed > -kMaxRoundingSeconds && elapsed < kMaxSeconds)) return std::nullopt;
  const int64_t position = std::llround(elapsed * kOpusClockRate / packet_samples) * packet_samples;
  if (std::abs(elapsed - double(position) / kOpusClockRate) > kMaxRoundingSeconds) return {};
  return position;
}

bool Grid::fits(const StoredPacket& packet, int64_t position, int samples) const {
  return samples == packet_samples && (!packet.seconds || position_at(*packet.seconds) == position);
}

std::optional<Scan> scan_by_grid(const Container& container, const ByteSource& bytes) {
  ByteWindow file(bytes);
  Scan scan{};
  const std::optional<Grid> grid = Grid::of(container, file, &scan.points);
  if (!grid) return std::nullopt;
  bytes.require({scan.points.back().byte, bytes.size()});
  Codec codec = container.codec;
  int64_t position = scan.points.back().sample - grid->packet_samples, padding = 0;
  bool fits = false;
  container.walk(file, scan.points.back().byte, [&](const StoredPacket& packet) {
    fits = !padding && grid->fits(packet, position, samples_of(codec, file, packet));
    position += grid->packet_samples;
    padding = std::llround(std::clamp(packet.padding_seconds, 0.0, 1.0) * kOpusClockRate);
    return fits;
  });
  if (!fits || padding > grid->packet_samples) return std::nullopt;
  const Trim trim = container.trim(file, {});
  const int64_t delay = std::llround(std::min(trim.delay_seconds, kMaxSeconds) * kOpusClockRate);
  const int64_t samples = position - padding - delay;
  if (samples <= 0) return std::nullopt;
  scan.facts = Timeline{kOpusClockRate, codec.channels,     codec.packet_samples,
                        samples,        trim.states_length, {{-delay, samples, delay}}}
                   .facts();
  scan.is_stated = true;
  return scan;
}

}  // namespace fastio::track
