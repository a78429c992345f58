#include "audio/track/scan.h"

#include <algorithm>
#include <cmath>

#include "audio/codec/decode.h"
#include "audio/track/grid.h"
#include "error.h"

namespace fastio::track {
namespace {

constexpr size_t kTrackFacts = 5, kRunFacts = 3;
constexpr int64_t kScanBlockBytes = 96 << 10;  // Below the size at which malloc maps fresh pages.
// Smaller jumps in the timestamps are the jitter of a recorder's clock.
constexpr double kMinPauseSeconds = 0.2;
constexpr int kZeroedBytes = 16;  // As many as samples_of() has just read.
constexpr int kPointsPerSecond = 4;
constexpr int64_t kMaxSamples = int64_t{1} << 48;

class Scanner {
 public:
  Scanner(const Codec& codec, ByteWindow& file, std::optional<Grid> grid)
      : codec_(codec), file_(file), grid_(grid) {}

  void add(const StoredPacket& packet) {
    // Packets that overlap could make a small file cost any amount of time and memory.
    if ((stored_bytes_ += std::max<int64_t>(packet.size_bytes, 1)) > file_.size()) {
      fail_damaged("the table of packets", packet.byte);
    }
    const int samples = samples_of(codec_, file_, packet);
    if (samples < 0) return;
    if (codec_.kind == CodecKind::kOpus && is_zeroed(packet)) {
      fail_damaged("an Opus packet", packet.byte);
    }
    if (packet.seconds) follow_timestamp(*packet.seconds);
    position_ += samples;
    runs_.back().end += samples;
    const bool is_due = points_.empty() || position_ - points_.back().sample >= point_spacing();
    if (packet.place && is_due) points_.push_back({position_, *packet.place});
    if (packet.padding_seconds > 0) {
      Run& run = runs_.back();
      run.end -= std::min(to_samples(packet.padding_seconds), run.end - run.first);
      begin_run(run.end);
    }
    tally_.last = packet;
    last_samples_ = samples;
  }

  Scan finish(const Container& container) {
    const double rate = codec_.sample_rate;
    tally_.counted_seconds = position_ / rate;
    tally_.last_counted_seconds = last_samples_ / rate;
    const Trim trim = container.trim(file_, tally_);
    const int64_t delay = to_samples(trim.delay_seconds);
    const int64_t samples = runs_.back().end - delay - to_samples(trim.padding_seconds);
    if (samples <= 0 || points_.empty()) throw ClipError("it holds no samples");
    Timeline timeline{codec_.sample_rate,    codec_.channels,
                      codec_.packet_samples, samples,
                      trim.states_length,    {}};
    for (const Run& run : runs_) {
      if (run.first == run.end) continue;
      timeline.runs.push_back({run.first - delay, run.end - delay, run.shift + delay});
    }
    return {timeline.facts(), std::move(points_), tally_.counted_seconds};
  }

 private:
  // libopus would take zeros for 10 ms of speech, and all later audio would come too early.
  bool is_zeroed(const StoredPacket& packet) {
    return packet.size_bytes >= kZeroedBytes &&
           file_.view(packet.byte, kZeroedBytes).find_first_not_of('\0') == Packet::npos;
  }

  int64_t point_spacing() const { return codec_.sample_rate / kPointsPerSecond; }

  int64_t to_samples(double seconds) const {
    return seconds > 0 ? std::min<double>(std::round(seconds * codec_.sample_rate), kMaxSamples)
                       : 0;
  }

  void begin_run(int64_t first) {
    if (first >= kMaxSamples) throw ClipError("the file is damaged: its timestamps are not valid");
    runs_.push_back({first, first, position_ - first});
  }

  // Packets that are missing leave silence, and one that comes early replaces what was there.
  void go_to(int64_t position) {
    if (position == runs_.back().end) return;
    while (!runs_.empty() && runs_.back().first >= position) runs_.pop_back();
    if (!runs_.empty()) runs_.back().end = std::min(runs_.back().end, position);
    begin_run(position);
  }

  // A pause is silence, as in a player, so that later times keep their meaning.
  void follow_timestamp(double seconds) {
    const double played_seconds = double(runs_.back().end) / codec_.sample_rate;
    if (!previous_seconds_) tally_.first_seconds = seconds;
    // In files that were joined, time starts again.
    if (!previous_seconds_ || seconds < *previous_seconds_ - kMinPauseSeconds) {
      origin_seconds_ = seconds - played_seconds;
    }
    previous_seconds_ = seconds;
    if (const std::optional<int64_t> position =
            grid_ ? grid_->position_at(seconds) : std::nullopt) {
      return go_to(*position);
    }
    const double pause_seconds = seconds - origin_seconds_ - played_seconds;
    if (pause_seconds > kMinPauseSeconds) begin_run(runs_.back().end + to_samples(pause_seconds));
  }

  Codec codec_;
  ByteWindow& file_;
  const std::optional<Grid> grid_;
  Tally tally_;
  std::vector<Run> runs_{{0, 0, 0}};
  std::vector<SeekPoint> points_;
  int64_t position_ = 0;
  int64_t stored_bytes_ = 0;
  int last_samples_ = 0;
  double origin_seconds_ = 0;
  std::optional<double> previous_seconds_;
};

}  // namespace

void fail_damaged(const char* what, int64_t byte) {
  throw ClipError(std::string("the file is damaged: ") + what + " is not valid at byte " +
                  std::to_string(byte));
}

void fail_cut_off(int64_t held_bytes, int64_t promised_bytes) {
  throw ClipError("the file is cut off: it holds " + std::to_string(held_bytes) + " of the " +
                  std::to_string(promised_bytes) + " bytes that its header promises");
}

Timeline Timeline::of_facts(const std::vector<int64_t>& facts) {
  Timeline timeline{facts.at(0), int(facts.at(1)), int(facts.at(2)),
                    facts.at(3), facts.at(4) != 0, {}};
  for (size_t i = kTrackFacts; i + kRunFacts <= facts.size(); i += kRunFacts) {
    timeline.runs.push_back({facts[i], facts[i + 1], facts[i + 2]});
  }
  return timeline;
}

std::vector<int64_t> Timeline::facts() const {
  std::vector<int64_t> facts{clock_rate, channels, packet_samples, samples, states_length};
  for (const Run& run : runs) facts.insert(facts.end(), {run.first, run.end, run.shift});
  return facts;
}

Codec measured_codec(const Container& container, ByteWindow& file) {
  Codec codec = container.codec;
  if (codec.kind == CodecKind::kOpus) codec.sample_rate = kOpusClockRate;
  if (codec.kind != CodecKind::kAac || codec.packet_samples) return codec;
  container.walk(file, std::nullopt, [&](const StoredPacket& packet) {
    if (packet.size_bytes) measure_aac(codec, file.view(packet.byte, packet.size_bytes));
    return packet.size_bytes == 0;
  });
  if (codec.packet_samples == 0) throw ClipError("it holds no samples");
  return codec;
}

Scan scan_track(const Container& container, const ByteSource& bytes, const AudioLimits& limits) {
  ByteWindow start(bytes), file(bytes, kScanBlockBytes);
  const Codec codec = measured_codec(container, start);
  check_format(codec.sample_rate, codec.channels, limits);
  Scanner scanner(codec, file, Grid::of(container, start));
  container.walk(file, std::nullopt, [&](const StoredPacket& packet) {
    scanner.add(packet);
    return true;
  });
  return scanner.finish(container);
}

}  // namespace fastio::track
