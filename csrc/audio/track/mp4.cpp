// MP4, QuickTime and 3GP. The `moov` box has tables of packets, and fragments may add more. A place
// is a packet's number in those tables, or else their count plus the byte of a fragment.
#include <cmath>
#include <map>
#include <utility>

#include "audio/track/mp4_header.h"
#include "error.h"

namespace fastio::track {
namespace {

using namespace mp4;
using Visit = Container::Visit;

// No encoder adds more than this at either end.
constexpr double kMaxPaddingSeconds = 1;

// A box that is a count and as many entries, read in order through a window of its own.
class Table {
 public:
  Table(const ByteSource& bytes, const Box& box) : window_(bytes), fields_(window_, box) {}
  Fields* operator->() { return &fields_; }

 private:
  ByteWindow window_;
  Fields fields_;
};

// Gives each packet its time, where a walk from the start can know it.
struct Clock {
  double timescale;
  bool is_running;
  double ticks = 0;

  void stamp(StoredPacket& packet, uint32_t duration) {
    if (!is_running) return;
    packet.seconds = ticks / timescale;
    packet.duration_seconds = duration / timescale;
    ticks += duration;
  }
};

void require_in_file(const ByteWindow& file, const StoredPacket& packet) {
  if (packet.byte < 0 || packet.byte >> 62) fail_box(0);
  if (packet.size_bytes > file.size() - packet.byte) {
    fail_cut_off(file.size(), packet.byte + packet.size_bytes);
  }
}

// Follows `stts`: runs of packets that have one duration.
class Durations {
 public:
  Durations(const ByteSource& bytes, const Box& box) : table_(bytes, box) {}

  uint32_t next() {
    if (runs_left_ < 0) runs_left_ = table_->skip(4).number(4);
    for (; packets_left_ == 0 && runs_left_ > 0; --runs_left_) {
      packets_left_ = table_->number(4);
      // Some writers mend a clock with a negative one.
      duration_ = std::max(0, int32_t(table_->number(4)));
    }
    --packets_left_;
    return duration_;
  }

 private:
  Table table_;
  int64_t runs_left_ = -1, packets_left_ = 0;
  uint32_t duration_ = 0;
};

// Packets lie end to end in chunks. `stsc` has runs of chunks that hold equally many.
bool walk_tables(ByteWindow& file, const Header& header, int64_t first, Clock& clock,
                 const Visit& visit) {
  Table sizes(file.source(), header.sizes), offsets(file.source(), header.chunk_offsets);
  Table runs(file.source(), header.chunk_runs);
  Durations durations(file.source(), header.durations);
  const int64_t fixed_size = sizes->skip(4).number(4), packets = sizes->number(4);
  const int64_t chunks = offsets->skip(4).number(4);
  const int size_bytes = fixed_size ? 0 : 4;
  const int offset_bytes = header.chunk_offsets.name == name("co64") ? 8 : 4;
  int64_t runs_left = runs->skip(4).number(4), chunk = 0, number = 0;
  if (runs_left > 0) runs->skip(4);
  for (; runs_left > 0 && number < packets; --runs_left) {
    const int64_t chunk_packets = runs->number(4);
    const int64_t next = runs_left > 1 ? runs->skip(4).number(4) - 1 : chunks;
    const int64_t end_chunk = std::min(next, chunks);
    if (end_chunk < chunk) fail_box(header.chunk_runs.start);
    const int64_t before = std::max<int64_t>(0, first - number);
    const int64_t passed =
        std::min(end_chunk - chunk, chunk_packets ? before / chunk_packets : chunks);
    offsets->skip(passed * offset_bytes);
    sizes->skip(passed * chunk_packets * size_bytes);
    number += passed * chunk_packets;
    for (chunk += passed; chunk < end_chunk && number < packets; ++chunk) {
      StoredPacket packet;
      packet.byte = offsets->number(offset_bytes);
      for (const int64_t end = std::min(number + chunk_packets, packets); number < end; ++number) {
        packet.size_bytes = fixed_size ? fixed_size : sizes->number(4);
        require_in_file(file, packet);
        if (number >= first) {
          packet.place = number;
          if (clock.is_running) clock.stamp(packet, durations.next());
          if (!visit(packet)) return false;
        }
        packet.byte += packet.size_bytes;
      }
    }
  }
  if (number < packets) fail_box(header.chunk_runs.start);
  return true;
}

struct FragmentDefaults {
  uint32_t duration = 0, size_bytes = 0;
};

// Reads the fragments of all tracks, since a track's bytes may begin where the one before ends.
class FragmentWalk {
 public:
  FragmentWalk(ByteWindow& file, const Header& header, Clock& clock, const Visit& visit)
      : file_(file), boxes_(file.source()), header_(header), clock_(clock), visit_(visit) {}

  void run(int64_t position, int64_t first_place) {
    while (const Box box = box_at(boxes_, position, file_.size())) {
      if (box.end > file_.size() && is_trailer(box)) return;
      if (!is_text(box.name)) fail_box(position);
      if (box.end > file_.size()) fail_cut_off(file_.size(), box.end);
      if (box.name == name("sidx")) require_indexed_bytes(box);
      if (box.name == name("moof") && !read_fragment(box, first_place + box.start)) return;
      position = box.end;
    }
    if (file_.size() - position >= 16) fail_box(position);
  }

 private:
  static bool is_text(uint32_t name) {
    for (int shift = 0; shift < 32; shift += 8) {
      if (uint8_t(name >> shift) < ' ' || uint8_t(name >> shift) > '~') return false;
    }
    return true;
  }

  // What may follow the last fragment: an index of them, or a tag that is no box.
  bool is_trailer(const Box& box) {
    const std::string_view text = boxes_.view(box.start, 3);
    return box.name == name("mfra") || text == "TAG" || text == "ID3" || text == "APE";
  }

  void require_indexed_bytes(const Box& index) {
    Fields fields(boxes_, index);
    const int time_bytes = fields.time_bytes();
    const uint64_t gap = fields.skip(8 + time_bytes).number(time_bytes);
    if (gap >> 60) fail_box(index.start);
    int64_t end = index.end + gap;
    for (int left = fields.skip(2).number(2); left > 0; --left, fields.skip(8)) {
      end += fields.number(4) & 0x7FFFFFFF;
    }
    if (end > file_.size()) fail_cut_off(file_.size(), end);
  }

  FragmentDefaults defaults_of(uint32_t track_id) {
    constexpr size_t kMaxTracks = 1024;
    if (defaults_.empty()) {
      for_each_child(boxes_, header_.fragment_defaults, [&](const Box& box) {
        if (box.name != name("trex")) return true;
        Fields fields(boxes_, box);
        FragmentDefaults& found = defaults_[fields.skip(4).number(4)];
        found.duration = fields.skip(4).number(4);
        found.size_bytes = fields.number(4);
        return defaults_.size() < kMaxTracks;
      });
    }
    return defaults_[track_id];
  }

  bool read_fragment(const Box& fragment, int64_t place) {
    enum { kHasBase = 1, kHasDescription = 2, kHasDuration = 8, kHasSize = 16, kAtStart = 0x20000 };
    packet_.place = place;
    packet_.byte = fragment.start;
    bool goes_on = true;
    for_each_child(boxes_, fragment, [&](const Box& track) {
      if (track.name != name("traf")) return true;
      const Box head = find(boxes_, track, {name("tfhd")});
      if (!head) fail_box(track.start);
      Fields fields(boxes_, head);
      const uint32_t flags = fields.number(4), track_id = fields.number(4);
      const bool is_own = track_id == header_.track_id;
      FragmentDefaults defaults = defaults_of(track_id);
      if (flags & kAtStart) packet_.byte = fragment.start;
      if (flags & kHasBase) packet_.byte = fields.number(8);
      if (flags & kHasDescription) fields.skip(4);
      if (flags & kHasDuration) defaults.duration = fields.number(4);
      if (flags & kHasSize) defaults.size_bytes = fields.number(4);
      const int64_t base = packet_.byte;
      if (base < 0 || base >> 61) fail_box(head.start);
      for_each_child(boxes_, track, [&](const Box& box) {
        if (box.name == name("trun")) goes_on = read_run(box, base, defaults, is_own);
        if (box.name == name("tfdt") && is_own) {
          Fields time(boxes_, box);
          clock_.ticks = time.number(time.time_bytes());
        }
        return goes_on;
      });
      return goes_on;
    });
    return goes_on;
  }

  bool read_run(const Box& run, int64_t base, FragmentDefaults defaults, bool is_own) {
    enum { kHasOffset = 1, kHasFirstFlags = 4, kHasDurations = 0x100, kHasSizes = 0x200 };
    Fields fields(boxes_, run);
    const uint32_t flags = fields.number(4), count = fields.number(4);
    if ((packets_ += count) > file_.size()) fail_box(run.start);
    if (flags & kHasOffset) packet_.byte = base + int32_t(fields.number(4));
    if (flags & kHasFirstFlags) fields.skip(4);
    const int other_bytes = 4 * __builtin_popcount(flags & 0xC00);
    for (uint32_t i = 0; i < count; ++i, packet_.byte += packet_.size_bytes) {
      const uint32_t duration = flags & kHasDurations ? fields.number(4) : defaults.duration;
      packet_.size_bytes = flags & kHasSizes ? fields.number(4) : defaults.size_bytes;
      fields.skip(other_bytes);
      require_in_file(file_, packet_);
      if (!is_own) continue;
      clock_.stamp(packet_, duration);
      if (packet_.size_bytes == 0) continue;  // The place stays for the first that holds audio.
      if (!visit_(packet_)) return false;
      packet_.place.reset();
    }
    return true;
  }

  ByteWindow& file_;
  ByteWindow boxes_;
  const Header& header_;
  Clock& clock_;
  const Visit& visit_;
  std::map<uint32_t, FragmentDefaults> defaults_;
  StoredPacket packet_;
  int64_t packets_ = 0;
};

class Mp4 final : public Container {
 public:
  explicit Mp4(Header header) : header_(std::move(header)) { codec = header_.codec; }

  void walk(ByteWindow& file, std::optional<int64_t> place, const Visit& visit) const override {
    ByteWindow table(file.source(), 0);
    const int64_t listed = Fields(table, header_.sizes).skip(8).number(4),
                  first = place.value_or(0);
    Clock clock{header_.timescale, !place};
    if (first < listed && !walk_tables(file, header_, first, clock, visit)) return;
    if (!header_.fragment_defaults) return;
    FragmentWalk(file, header_, clock, visit)
        .run(std::max(first - listed, header_.movie.end), listed);
  }

  Trim trim(ByteWindow& file, const Tally& tally) const override {
    Trim trim{double(codec.pre_skip) / kOpusClockRate, 0, !header_.fragment_defaults};
    const double last_seconds = tally.last.seconds.value_or(0);
    const double end_seconds = last_seconds + tally.last_counted_seconds;
    const double tick_seconds = 1 / header_.timescale;
    // The last packet's duration leaves the padding out, unless the times are rounded or jitter.
    const double drift_seconds = end_seconds - tally.first_seconds - tally.counted_seconds;
    const bool is_exact = std::abs(drift_seconds) < tick_seconds / 100 && header_.timescale >= 8000;
    if (is_exact && tally.last.duration_seconds > 0) {
      trim.padding_seconds = tally.last_counted_seconds - tally.last.duration_seconds;
    }
    if (const std::optional<Gapless> tag = find_gapless_tag(file, header_.movie)) {
      follow_gapless_tag(*tag, tally, trim);
    }
    if (const std::optional<Edit>& edit = header_.edit) {
      if (edit->start_seconds > 0) trim.delay_seconds = edit->start_seconds - tally.first_seconds;
      const double beyond_seconds = end_seconds - edit->start_seconds - edit->seconds;
      // Its length is rounded, so it counts only where it takes off more than that can explain.
      if (edit->seconds > 0 && !header_.fragment_defaults &&
          beyond_seconds > std::max(trim.padding_seconds, 0.0) + 0.99 * edit->tick_seconds) {
        trim.padding_seconds = beyond_seconds;
      }
    }
    return trim;
  }

  bool has_byte_places() const override { return false; }
  bool lists_packets() const override { return !header_.fragment_defaults; }

 private:
  void follow_gapless_tag(const Gapless& tag, const Tally& tally, Trim& trim) const {
    // For HE-AAC, some encoders count at twice the timescale.
    const double total = tag.delay + tag.length + tag.padding;
    const double ticks = tally.counted_seconds * header_.timescale;
    const double rate = header_.timescale * (std::abs(total - 2 * ticks) < 0.1 * ticks ? 2 : 1);
    if (tag.delay / rate < kMaxPaddingSeconds) trim.delay_seconds = tag.delay / rate;
    // A tool that cuts or joins files may copy a tag that no longer fits.
    if (std::abs(total - tally.counted_seconds * rate) < 1)
      trim.padding_seconds = tag.padding / rate;
  }

  const Header header_;
};

}  // namespace

std::unique_ptr<Container> parse_mp4(ByteWindow& file) {
  constexpr int kMaxBoxes = 100'000;
  Box box = box_at(file, 0, file.size());
  const bool is_certain = box.name == name("ftyp");
  bool has_movie = false;
  // This goes on past a track of another codec, since FFmpeg would not tell of a cut.
  for (int i = 0; box && i < kMaxBoxes; ++i, box = box_at(file, box.end, file.size())) {
    const bool is_movie = box.name == name("moov");
    if (box.end > file.size()) {
      const bool is_needed = is_movie || box.name == name("mdat") || box.name == name("moof");
      if (is_certain && is_needed) fail_cut_off(file.size(), box.end);
    } else if (is_movie && !std::exchange(has_movie, true)) {
      file.source().require({box.start, box.end});
      if (auto header = parse_header(file, box)) return std::make_unique<Mp4>(std::move(*header));
    }
  }
  return nullptr;
}

}  // namespace fastio::track
