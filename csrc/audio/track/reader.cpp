#include "audio/track/reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "audio/codec/decode.h"
#include "audio/track/grid.h"
#include "audio/track/scan.h"
#include "error.h"

namespace fastio::track {
namespace {

constexpr int64_t kReadBlockBytes = 32 << 10;

int64_t divide_down(int64_t value, int by) { return value / by - (value % by < 0); }
int64_t divide_up(int64_t value, int by) { return -divide_down(-value, by); }

std::unique_ptr<Container> parse_container(const ByteSource& bytes, HeaderWindow& window,
                                           int64_t start) {
  const uint8_t* const magic = window.peek(bytes, start, 8);
  if (!magic) return nullptr;
  const std::string_view text(reinterpret_cast<const char*>(magic), 8);
  ByteWindow file(bytes);
  std::unique_ptr<Container> container;
  if (text.substr(0, 4) == "\x1A\x45\xDF\xA3") {
    container = parse_matroska(file, start);
  } else if (magic[0] == 0xFF && (magic[1] & 0xF6) == 0xF0) {
    container = parse_adts(file, start);
  } else if (const auto names = {"ftyp", "moov", "mdat", "wide", "free"};
             start == 0 && std::count(names.begin(), names.end(), text.substr(4))) {
    container = parse_mp4(file);
  }
  if (!container || !can_decode(container->codec.kind)) return nullptr;
  container->codec.use_wav_order();
  return container;
}

class TrackReader final : public AudioReader {
 public:
  TrackReader(ByteSource bytes, std::unique_ptr<Container> container, const AudioLimits& limits,
              int wanted_rate)
      : bytes_(std::move(bytes)),
        container_(std::move(container)),
        table_(
            bytes_, kTableKind, [&] { return scan_track(*container_, bytes_, limits); },
            [&]() -> std::optional<Scan> {
              // AAC's packets are all of one length, so none need be read.
              const bool is_listed =
                  container_->lists_packets() && container_->codec.kind == CodecKind::kAac;
              return is_listed ? scan_track(*container_, bytes_, limits)
                               : scan_by_grid(*container_, bytes_);
            }),
        timeline_(Timeline::of_facts(table_.facts())) {
    check_format(timeline_.clock_rate, timeline_.channels, limits);
    Codec& codec = container_->codec;
    codec.sample_rate = timeline_.clock_rate;
    codec.channels = timeline_.channels;
    codec.packet_samples = timeline_.packet_samples;
    if (codec.kind == CodecKind::kOpus) {
      ticks_ = kOpusClockRate / opus_decoding_rate(kOpusClockRate, kOpusClockRate, wanted_rate);
    }
  }

  AudioInfo info() const override {
    return {int(timeline_.clock_rate / ticks_), timeline_.channels,
            divide_up(timeline_.samples, ticks_)};
  }
  bool follows_wanted_rate() const override { return ticks_ > 1; }
  bool states_length() const override { return timeline_.states_length; }
  bool mixes_after_decoding() const override { return needs_ffmpeg(container_->codec.kind); }

  void require_bytes(SampleSpan span) override {
    const std::vector<Run> runs = runs_within(span);
    if (runs.empty()) return;
    const auto [first, end] = packet_positions(runs);
    if (container_->has_byte_places()) {
      bytes_.require({table_.at_or_before(first * ticks_ - container_->codec.warm_up_ticks()).byte,
                      estimated_byte(end * ticks_)});
    }
    ByteWindow file(bytes_, kReadBlockBytes);
    const std::optional<Grid> grid =
        table_.is_stated() ? first_packet_grid(*container_, file) : std::nullopt;
    ByteRange range{INT64_MAX, 0};
    bool is_trimmed = false;
    walk(file, first, end, [&](const StoredPacket& packet, int64_t position, int ticks) {
      range = {std::min(range.start, packet.byte),
               std::max(range.stop, packet.byte + packet.size_bytes)};
      if (!table_.is_stated()) return;
      const bool is_last = position + ticks >= timeline_.samples + timeline_.runs[0].shift;
      is_trimmed |= packet.padding_seconds > 0 && !is_last;
      if (is_trimmed || !grid || !grid->fits(packet, position, ticks))
        bytes_.require({0, bytes_.size()});
    });
    if (range.start < range.stop) bytes_.require(range);
  }

  void read(SampleSpan span, int channel, float* out) override {
    check_channel(channel, timeline_.channels);
    const std::vector<Run> runs = runs_within(span);
    if (runs.size() == 1 && runs[0].end - runs[0].first == span.count) {
      return decode(span.first + runs[0].shift, {span.count, channel, out, span.count});
    }
    const int rows = channel == kAllChannels ? timeline_.channels : 1;
    std::fill_n(out, rows * span.count, 0.0f);
    if (runs.empty()) return;
    // The decoder goes on through a pause, as it would in a player.
    const auto [first, end] = packet_positions(runs);
    std::vector<float> decoded(rows * (end - first));
    decode(first, {end - first, channel, decoded.data(), end - first});
    for (int row = 0; row < rows; ++row) {
      for (const Run& run : runs) {
        std::copy_n(&decoded[row * (end - first) + run.first + run.shift - first],
                    run.end - run.first, out + row * span.count + (run.first - span.first));
      }
    }
  }

 private:
  // Their parts in `span`, at the rate of info().
  std::vector<Run> runs_within(SampleSpan span) const {
    std::vector<Run> parts;
    for (const Run& run : timeline_.runs) {
      const int64_t first = std::max(span.first, divide_up(run.first, ticks_));
      const int64_t end = std::min(span.first + span.count, divide_up(run.end, ticks_));
      if (first < end) parts.push_back({first, end, divide_down(run.shift, ticks_)});
    }
    return parts;
  }

  // Where they begin and end among all the samples that the packets give.
  static std::pair<int64_t, int64_t> packet_positions(const std::vector<Run>& runs) {
    int64_t first = INT64_MAX, end = 0;
    for (const Run& run : runs) {
      first = std::min(first, run.first + run.shift), end = std::max(end, run.end + run.shift);
    }
    return {first, end};
  }

  // A little past the packet that holds this tick, if the bit rate is steady between two points.
  int64_t estimated_byte(int64_t tick) const {
    constexpr int64_t kSpareBytes = 8 << 10;
    const SeekPoint low = table_.at_or_before(tick);
    const std::optional<SeekPoint> high = table_.after(tick);
    if (!high || high->sample <= low.sample) return bytes_.size();
    const double share = double(tick - low.sample) / (high->sample - low.sample);
    return low.byte + std::max(share, 0.0) * (high->byte - low.byte) + kSpareBytes;
  }

  // Calls `visit(packet, position, ticks)` from a point early enough for the decoder to settle.
  // `first` and `end` are among all the samples that the packets give, at the rate of info().
  template <typename Visit>
  void walk(ByteWindow& file, int64_t first, int64_t end, Visit visit) const {
    Codec codec = container_->codec;
    const SeekPoint point = table_.at_or_before(first * ticks_ - codec.warm_up_ticks());
    std::optional<int64_t> position;
    container_->walk(file, point.byte, [&](const StoredPacket& packet) {
      const int ticks = samples_of(codec, file, packet);
      if (ticks < 0) return true;
      position = position ? *position + ticks : point.sample;
      visit(packet, *position - ticks, ticks);
      return *position < end * ticks_;
    });
  }

  void decode(int64_t first, const SpanOutput& out) const {
    const Codec& codec = container_->codec;
    const int64_t from = first * ticks_ - codec.warm_up_ticks();
    ByteWindow file(bytes_, kReadBlockBytes);
    const auto packets = [&](const TakePacket& take) {
      walk(file, first, first + out.count,
           [&](const StoredPacket& packet, int64_t position, int ticks) {
             if (position + ticks < from) return;
             take(file.view(packet.byte, packet.size_bytes), position / ticks_ - first,
                  ticks / ticks_);
           });
    };
    decode_span(codec, info().sample_rate, packets, out);
  }

  ByteSource bytes_;
  std::unique_ptr<Container> container_;
  SeekTable table_;
  Timeline timeline_;
  int ticks_ = 1;  // of the codec's clock, in a sample at the rate of info()
};

}  // namespace
}  // namespace fastio::track

namespace fastio {

std::unique_ptr<AudioReader> open_track(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                        const AudioLimits& limits, int wanted_rate) {
  std::unique_ptr<track::Container> container = track::parse_container(bytes, window, start);
  if (!container) return nullptr;
  bytes.load_if_under(SeekTable::kMinKeptBytes);
  return std::make_unique<track::TrackReader>(std::move(bytes), std::move(container), limits,
                                              wanted_rate);
}

std::optional<AudioInfo> stated_track_info(const ByteSource& bytes, HeaderWindow& window,
                                           int64_t start, const AudioLimits& limits) {
  if (bytes.size() < SeekTable::kMinKeptBytes) return std::nullopt;
  const std::unique_ptr<track::Container> container = track::parse_container(bytes, window, start);
  ByteWindow file(bytes);
  const std::optional<double> seconds = container ? container->stated_seconds(file) : std::nullopt;
  if (!seconds) return std::nullopt;
  const Codec codec = track::measured_codec(*container, file);
  check_format(codec.sample_rate, codec.channels, limits);
  const double samples = std::round(*seconds * codec.sample_rate);
  if (!(samples > 0 && samples < 0x1p48)) return std::nullopt;
  return AudioInfo{int(codec.sample_rate), codec.channels, int64_t(samples)};
}

}  // namespace fastio
