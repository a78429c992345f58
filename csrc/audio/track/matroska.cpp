// Matroska and WebM (RFC 9559). A place is a block's byte. Cues serve only for a grid: they are
// coarse, often point to pictures only, and a browser writes none.
#include <array>
#include <cmath>

#include "audio/track/ebml.h"
#include "error.h"

namespace fastio::track {
namespace {

using namespace ebml;

enum Id : uint32_t {
  kEbmlHeader = 0x1A45DFA3,
  kSegment = 0x18538067,
  kSeekHead = 0x114D9B74,
  kSeek = 0x4DBB,
  kSeekId = 0x53AB,
  kSeekPosition = 0x53AC,
  kCues = 0x1C53BB6B,
  kCuePoint = 0xBB,
  kCueTime = 0xB3,
  kCueTrackPositions = 0xB7,
  kCueClusterPosition = 0xF1,
  kInfo = 0x1549A966,
  kTimestampScale = 0x2AD7B1,
  kDuration = 0x4489,
  kTracks = 0x1654AE6B,
  kTrackEntry = 0xAE,
  kTrackNumber = 0xD7,
  kTrackType = 0x83,
  kCodecId = 0x86,
  kCodecPrivate = 0x63A2,
  kCodecDelay = 0x56AA,
  kContentEncodings = 0x6D80,
  kCluster = 0x1F43B675,
  kTimestamp = 0xE7,
  kSimpleBlock = 0xA3,
  kBlockGroup = 0xA0,
  kBlock = 0xA1,
  kDiscardPadding = 0x75A2,
};
// What else may lie among the clusters and blocks: the header, SeekHead, Info, Cues, Attachments,
// Chapters, Tags, Void, CRC-32, Position, PrevSize and SilentTracks. Anything more is damage.
constexpr uint32_t kPassedOver[] = {kEbmlHeader, kSeekHead, kInfo, kCues, 0x1941A469, 0x1043A770,
                                    0x1254C367,  0xEC,      0xBF,  0xA7,  0xAB,       0x5854};
constexpr int kAudioTrackType = 2;
// Writers count the encoder's delay and padding in different ways.
constexpr double kMaxShortfallSeconds = 0.3;

struct Track {
  uint64_t number = 0;
  std::string codec_id, codec_private;
  double delay_seconds = 0;
  bool is_audio = false, is_encoded = false, is_alone = true;
};

Track first_audio_track(ByteWindow& file, const Element& tracks) {
  Track found;
  int count = 0;
  for_each_child(file, tracks, [&](const Element& entry) {
    if (entry.id != kTrackEntry) return;
    ++count;
    if (found.is_audio) return;
    found = {};
    for_each_child(file, entry, [&](const Element& field) {
      if (field.id == kTrackNumber) found.number = unsigned_of(file, field);
      if (field.id == kTrackType) found.is_audio = unsigned_of(file, field) == kAudioTrackType;
      if (field.id == kCodecId) found.codec_id = std::string(bytes_of(file, field)).c_str();
      if (field.id == kCodecPrivate) found.codec_private = bytes_of(file, field);
      if (field.id == kCodecDelay) found.delay_seconds = unsigned_of(file, field) * 1e-9;
      if (field.id == kContentEncodings) found.is_encoded = true;
    });
  });
  found.is_alone = count == 1;
  return found;
}

// A size in Xiph's lacing is a sum of bytes, of which all but the last are 255.
int64_t take_xiph_size(std::string_view& bytes, int64_t byte) {
  for (int64_t size = 0; !bytes.empty();) {
    const int part = uint8_t(bytes[0]);
    bytes.remove_prefix(1);
    size += part;
    if (part < 255) return size;
  }
  fail_element(byte);
}

std::string_view take_number(std::string_view& bytes, int64_t byte) {
  const size_t count = bytes.empty() ? 9 : number_bytes(bytes[0]);
  if (count > std::min<size_t>(8, bytes.size())) fail_element(byte);
  const std::string_view number = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return number;
}

std::optional<Codec> codec_of(const Track& track, int64_t byte) {
  std::string_view setup = track.codec_private;
  if (!track.is_audio || track.is_encoded || setup.empty()) return std::nullopt;
  if (track.codec_id == "A_AAC") return Codec::of_aac(setup);
  std::optional<Codec> codec;
  if (track.codec_id == "A_OPUS" || track.codec_id == "A_FLAC") {
    codec = Codec::identify(setup);
    return codec && codec->kind != CodecKind::kVorbis ? codec : std::nullopt;
  }
  if (track.codec_id != "A_VORBIS" || setup[0] != 2) return std::nullopt;
  setup.remove_prefix(1);
  const size_t first_bytes = take_xiph_size(setup, byte), tag_bytes = take_xiph_size(setup, byte);
  if (first_bytes + tag_bytes > setup.size()) fail_element(byte);
  codec = Codec::identify(setup.substr(0, first_bytes));
  if (!codec || codec->kind != CodecKind::kVorbis) return std::nullopt;
  codec->read_setup(setup.substr(first_bytes + tag_bytes));
  return codec;
}

// Visits the frames that are laced into the bytes of `packet`.
bool visit_laces(ByteWindow& file, int lacing, StoredPacket packet, const Container::Visit& visit) {
  constexpr int kXiph = 1, kFixed = 2;
  std::string_view rest = file.view(packet.byte, packet.size_bytes);
  if (rest.empty()) fail_element(packet.byte);
  const int count = uint8_t(rest[0]) + 1;
  rest.remove_prefix(1);
  std::array<int64_t, 256> sizes;
  int64_t total = 0;
  for (int i = 0; i + 1 < count; total += sizes[i++]) {
    if (lacing == kXiph) {
      sizes[i] = take_xiph_size(rest, packet.byte);
    } else if (lacing == kFixed) {
      sizes[i] = rest.size() / count;
    } else {  // The first size, and then differences from the middle of their range.
      const std::string_view number = take_number(rest, packet.byte);
      sizes[i] = without_marker(number);
      if (i > 0) sizes[i] += sizes[i - 1] - ((int64_t{1} << (7 * number.size() - 1)) - 1);
    }
    if (sizes[i] < 0 || total + sizes[i] > int64_t(rest.size())) fail_element(packet.byte);
  }
  sizes[count - 1] = rest.size() - total;
  if (sizes[count - 1] < 0) fail_element(packet.byte);
  const double padding_seconds = packet.padding_seconds;
  packet.byte += packet.size_bytes - rest.size();
  for (int i = 0; i < count; packet.byte += sizes[i++]) {
    packet.size_bytes = sizes[i];
    packet.padding_seconds = i + 1 == count ? padding_seconds : 0;
    if (!visit(packet)) return false;
    packet.place.reset(), packet.seconds.reset();
  }
  return true;
}

class Matroska final : public Container {
 public:
  // False if it has no track that is read here.
  bool parse(ByteWindow& file, int64_t start) {
    std::optional<Codec> found;
    for (int64_t position = start;;) {
      const std::optional<Element> element = element_at(file, position);
      if (element && element->id == kCluster) {
        first_cluster_byte_ = position;
        break;
      }
      if (element && element->id == kSegment) {
        segment_end_ = checked_end(file, *element);
        position = segment_body_ = element->body;
        continue;
      }
      if (!element || element->end > file.size()) return false;
      if (element->id == kSeekHead && !seek_head_) seek_head_ = element;
      if (element->id == kCues) cues_ = element;
      if (element->id == kInfo) read_info(file, *element);
      if (element->id == kTracks) {
        track_ = first_audio_track(file, *element);
        if (!(found = codec_of(track_, position))) return false;
      }
      position = element->end;
    }
    if (found) codec = *found;
    return found.has_value();
  }

  void walk(ByteWindow& file, std::optional<int64_t> place, const Visit& visit) const override {
    int64_t position = place.value_or(first_cluster_byte_);
    int64_t segment_end = position < segment_end_ ? segment_end_ : kUnknownEnd;
    int64_t cluster_end = kUnknownEnd;
    std::optional<double> cluster_ticks;
    while (position < file.size()) {
      if (position == cluster_end) cluster_end = kUnknownEnd;
      if (position == segment_end) {  // Only a file that was joined on matters after it.
        if (big_endian(file.view_up_to(position, 4)) != kEbmlHeader) return;
        segment_end = kUnknownEnd;
      }
      const std::optional<Element> element = element_at(file, position);
      if (!element && segment_end == kUnknownEnd) return;
      if (!element) fail_element(position);
      const bool is_entered = element->id == kCluster || element->id == kSegment;
      const int64_t end = is_entered ? element->body : element->end;
      if (end == kUnknownEnd || end > std::min(segment_end, cluster_end)) fail_element(position);
      const bool is_whole = end <= file.size();  // A live stream stops where it stops.
      switch (element->id) {
        case kSegment:
          segment_end = checked_end(file, *element);
          break;
        case kCluster:
          cluster_end = element->end;
          break;
        case kTimestamp:
          if (is_whole) cluster_ticks = unsigned_of(file, *element);
          break;
        case kSimpleBlock:
        case kBlockGroup:
          if (is_whole && !visit_block(file, *element, cluster_ticks, visit)) return;
          break;
        case kTracks:
          if (is_whole) require_same_track(first_audio_track(file, *element));
          break;
        default:
          if (!std::count(std::begin(kPassedOver), std::end(kPassedOver), element->id)) {
            fail_element(position);
          }
      }
      position = end;
    }
  }

  Trim trim(ByteWindow&, const Tally& tally) const override {
    const bool is_live = segment_end_ == kUnknownEnd;
    const bool has_duration = track_.is_alone && duration_ticks_ > 0;
    if (is_live && has_duration && tally.last.seconds) {
      const double end_seconds = *tally.last.seconds + tally.last_counted_seconds;
      if (duration_ticks_ * tick_seconds_ > end_seconds + kMaxShortfallSeconds) {
        throw ClipError("the file is cut off: its audio ends before the " +
                        seconds_text(duration_ticks_ * tick_seconds_) +
                        " that its header promises");
      }
    }
    return {delay_seconds(), 0, !is_live || has_duration};
  }

  std::optional<double> stated_seconds(ByteWindow& file) const override {
    if (!track_.is_alone || !(duration_ticks_ > 0) || segment_end_ != file.size()) return {};
    std::optional<double> first_seconds;
    walk(file, std::nullopt, [&](const StoredPacket& packet) {
      first_seconds = packet.seconds;
      return false;
    });
    if (!first_seconds) return {};
    return duration_ticks_ * tick_seconds_ - *first_seconds - delay_seconds();
  }

  std::vector<IndexEntry> index(ByteWindow& file) const override try {
    const bool is_fine = tick_seconds_ > 0 && tick_seconds_ < 1.001e-3;
    if (!track_.is_alone || segment_end_ != file.size() || !is_fine) return {};
    const std::optional<Element> cues = cues_ ? cues_ : listed_cues(file);
    if (!cues || cues->id != kCues || cues->end > file.size()) return {};
    file.source().require({cues->start, cues->end});
    std::vector<IndexEntry> entries;
    for_each_child(file, *cues, [&](const Element& point) {
      if (point.id != kCuePoint) return;
      IndexEntry entry{};
      for_each_child(file, point, [&](const Element& field) {
        if (field.id == kCueTime) entry.seconds = unsigned_of(file, field) * tick_seconds_;
        if (field.id != kCueTrackPositions) return;
        for_each_child(file, field, [&](const Element& position) {
          if (position.id == kCueClusterPosition) entry.place = byte_in_segment(file, position);
        });
      });
      const int64_t least = entries.empty() ? first_cluster_byte_ : entries.back().place + 1;
      if (entry.place >= least) entries.push_back(entry);
    });
    return entries;
  } catch (const ClipError&) {
    if (file.source().lacks_bytes()) throw;
    return {};  // The audio does not need them.
  }

 private:
  std::optional<Element> listed_cues(ByteWindow& file) const {
    std::optional<Element> found;
    if (!seek_head_) return found;
    for_each_child(file, *seek_head_, [&](const Element& entry) {
      if (entry.id != kSeek) return;
      std::optional<Element> position;
      bool is_cues = false;
      for_each_child(file, entry, [&](const Element& field) {
        if (field.id == kSeekId) is_cues = unsigned_of(file, field) == kCues;
        if (field.id == kSeekPosition) position = field;
      });
      if (is_cues && position) found = element_at(file, byte_in_segment(file, *position));
    });
    return found;
  }

  int64_t byte_in_segment(ByteWindow& file, const Element& field) const {
    const uint64_t offset = unsigned_of(file, field);
    if (offset >= uint64_t(file.size() - segment_body_)) fail_element(field.start);
    return segment_body_ + offset;
  }

  static int64_t checked_end(const ByteWindow& file, const Element& segment) {
    if (segment.end == segment.body) return kUnknownEnd;  // The writer never came back to it.
    if (segment.end != kUnknownEnd && segment.end > file.size()) {
      fail_cut_off(file.size(), segment.end);
    }
    return segment.end;
  }

  void read_info(ByteWindow& file, const Element& info) {
    for_each_child(file, info, [&](const Element& field) {
      if (field.id == kTimestampScale) tick_seconds_ = unsigned_of(file, field) * 1e-9;
      if (field.id == kDuration) duration_ticks_ = float_of(file, field);
    });
  }

  double delay_seconds() const {
    if (codec.kind == CodecKind::kVorbis) return 0;  // It is the first packet, which gives nothing.
    return track_.delay_seconds ? track_.delay_seconds : double(codec.pre_skip) / kOpusClockRate;
  }

  void require_same_track(const Track& other) const {
    const std::optional<Codec> next = codec_of(other, 0);
    const bool is_same = next && other.number == track_.number && next->kind == codec.kind &&
                         next->setup == codec.setup &&
                         (codec.kind != CodecKind::kOpus || next->channels == codec.channels);
    if (!is_same) throw ClipError("its codec or channels change mid-stream; re-encode it");
  }

  bool visit_block(ByteWindow& file, const Element& element, std::optional<double> cluster_ticks,
                   const Visit& visit) const {
    StoredPacket packet;
    packet.place = element.start;
    Element block = element;
    if (element.id == kBlockGroup) {
      for_each_child(file, element, [&](const Element& field) {
        if (field.id == kBlock) block = field;
        if (field.id == kDiscardPadding) packet.padding_seconds = signed_of(file, field) * 1e-9;
      });
    }
    // The track's number, the time from the cluster's in 16 bits, and flags.
    std::string_view header = file.view(block.body, std::min<int64_t>(11, block.end - block.body));
    const std::string_view number = take_number(header, block.start);
    if (header.size() < 3 || block.id == kBlockGroup) fail_element(block.start);
    if (uint64_t(without_marker(number)) != track_.number) return true;
    if (cluster_ticks) {
      packet.seconds = (*cluster_ticks + int16_t(big_endian(header.substr(0, 2)))) * tick_seconds_;
    }
    packet.byte = block.body + number.size() + 3;
    packet.size_bytes = block.end - packet.byte;
    const int lacing = header[2] >> 1 & 3;
    return lacing ? visit_laces(file, lacing, packet, visit) : visit(packet);
  }

  Track track_;
  std::optional<Element> seek_head_, cues_;  // if they come before the first cluster
  int64_t segment_body_ = 0;
  int64_t first_cluster_byte_ = 0;
  int64_t segment_end_ = kUnknownEnd;
  double tick_seconds_ = 1e-3;
  double duration_ticks_ = 0;
};

}  // namespace

std::unique_ptr<Container> parse_matroska(ByteWindow& file, int64_t start) {
  auto container = std::make_unique<Matroska>();
  return container->parse(file, start) ? std::move(container) : nullptr;
}

}  // namespace fastio::track
