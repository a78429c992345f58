#include "audio/ogg/scan.h"

#include <algorithm>
#include <map>

#include "error.h"

namespace fastio::ogg {
namespace {

constexpr size_t kFileFacts = 7, kLinkFacts = 6;

// Follows the audio stream of one link.
class LinkCounter {
 public:
  LinkCounter(const Codec& codec, const Page& first, int64_t base)
      : codec_(codec), link_{first.byte, first.byte, first.serial, base, codec.pre_skip, 0} {}

  bool owns(const Page& page) const { return page.serial == link_.serial; }
  bool is_between_headers_and_audio() const { return packets_ == codec_.header_packets; }
  bool is_inside_packet() const { return joiner_.is_inside_packet(); }
  int64_t position() const { return position_; }
  int coded_rate() const { return codec_.coded_rate; }

  void add(const Page& page, std::vector<SeekPoint>& points) {
    const int64_t before = position_;
    joiner_.add(page, [&](Packet packet, int64_t page_byte) {
      if (++packets_ <= codec_.header_packets) {
        if (packets_ == 3) codec_.read_setup(packet);
        return;
      }
      const int samples = codec_.samples_of(packet);
      if (samples < 0) return;
      position_ += samples;
      if (page_byte >= 0) points.push_back({link_.base + position_, page_byte});
    });
    if (position_ == before || page.granule < 0) return;
    // A page that gives more samples than its granule position advances by is trimmed: the last
    // at its end, and the first of Vorbis at its start.
    const int64_t lead = position_ - page.granule;
    if (before == 0 && !page.is_last) {
      if (codec_.kind == CodecKind::kVorbis) link_.skip = std::max<int64_t>(0, lead);
    } else {
      const bool is_plausible = was_steady_ && lead > lead_ && lead <= lead_ + (position_ - before);
      padding_ = is_plausible ? lead - lead_ : 0;
      was_steady_ = lead == lead_;
    }
    lead_ = lead;
  }

  Link finish(int64_t end_byte) {
    if (packets_ < codec_.header_packets) {
      throw ClipError("the file is cut off: it ends inside its Ogg headers");
    }
    link_.end_byte = end_byte;
    link_.samples = position_ - link_.skip - padding_;
    return link_;
  }

 private:
  Codec codec_;
  Link link_;
  PacketJoiner joiner_;
  int64_t packets_ = 0;
  int64_t position_ = 0;
  int64_t lead_ = 0;  // of the count over the last granule position
  bool was_steady_ = true;
  int64_t padding_ = 0;
};

class Scanner {
 public:
  Scanner(const ByteSource& bytes, CodecKind kind) : bytes_(bytes) { contents_.codec = kind; }

  Scan run(int64_t start) {
    PageReader pages(bytes_, start, bytes_.size());
    // The first pages of a link's streams come before all its other pages.
    bool is_in_first_pages = true;
    while (const std::optional<Page> page = pages.next()) {
      if (page->is_first && !is_in_first_pages) end_link(page->byte);
      is_in_first_pages = page->is_first;
      page->is_first ? begin_stream(*page) : check_order(*page);
      streams_[page->serial] = {page->sequence + 1, page->is_last};
      if (audio_ && audio_->owns(*page)) audio_->add(*page, points_);
      page_end_byte_ = pages.position();
    }
    end_link(bytes_.size());
    if (points_.empty()) points_.push_back({0, start});
    const int64_t clock =
        contents_.codec == CodecKind::kOpus ? kOpusClockRate : contents_.sample_rate;
    return {contents_.facts(), std::move(points_), clock ? double(base_) / clock : 0};
  }

 private:
  struct Stream {
    uint32_t next_sequence;
    bool has_ended;
  };

  void begin_stream(const Page& page) {
    if (streams_.count(page.serial)) fail_order(page);
    if (audio_) return;
    const std::optional<Codec> codec = identify_codec(page);
    if (!codec || codec->kind != contents_.codec) return;
    if (ended_links_ == 0) {
      contents_.sample_rate = codec->sample_rate;
      contents_.channels = codec->channels;
    }
    // Opus decodes at any of its rates, so its links need not agree on one.
    const bool suits_rate =
        codec->kind == CodecKind::kOpus || codec->sample_rate == contents_.sample_rate;
    if (codec->channels != contents_.channels || !suits_rate) {
      fail_change();
    }
    contents_.sample_rate = std::max(contents_.sample_rate, codec->sample_rate);
    audio_.emplace(*codec, page, base_);
  }

  void check_order(const Page& page) {
    const auto stream = streams_.find(page.serial);
    if (stream == streams_.end()) fail_order(page);
    if (page.sequence == stream->second.next_sequence) return;
    // One who joins a live stream gets its headers, and then the pages of that moment.
    if (!audio_ || !audio_->owns(page) || !audio_->is_between_headers_and_audio()) fail_order(page);
    contents_.lacks_start |= page.sequence > stream->second.next_sequence;
  }

  void end_link(int64_t end_byte) {
    for (const auto& [serial, stream] : streams_) {
      if (stream.has_ended) continue;
      contents_.lacks_end = true;
      contents_.is_cut |= (audio_ && audio_->is_inside_packet()) || has_remains(end_byte);
    }
    streams_.clear();
    ++ended_links_;
    if (!audio_ && contents_.codec != CodecKind::kOther) fail_change();
    if (!audio_) return;
    if (const Link link = audio_->finish(end_byte); link.samples > 0)
      contents_.links.push_back(link);
    contents_.coded_rate = std::max(contents_.coded_rate, audio_->coded_rate());
    base_ += audio_->position() + 1;
    audio_.reset();
  }

  // Whether anything but a tag follows the link's last page.
  bool has_remains(int64_t end_byte) const {
    if (end_byte - page_end_byte_ < 3) return end_byte > page_end_byte_;
    ByteWindow file(bytes_, 0);
    const std::string_view text = file.view(page_end_byte_, 3);
    return text != "TAG" && text != "ID3" && text != "APE";
  }

  [[noreturn]] static void fail_order(const Page& page) {
    throw ClipError("the file is damaged: Ogg pages are missing or repeated before byte " +
                    std::to_string(page.byte));
  }

  [[noreturn]] static void fail_change() {
    throw ClipError("its codec, sample rate or channels change mid-stream; re-encode it");
  }

  const ByteSource& bytes_;
  Contents contents_;
  int64_t page_end_byte_ = 0;
  std::vector<SeekPoint> points_;
  std::map<uint32_t, Stream> streams_;
  std::optional<LinkCounter> audio_;
  int64_t ended_links_ = 0;
  int64_t base_ = 0;
};

}  // namespace

Contents Contents::of_facts(const std::vector<int64_t>& facts) {
  Contents contents{CodecKind(facts.at(0)), facts.at(1),      int(facts.at(2)), int(facts.at(3)),
                    facts.at(4) != 0,       facts.at(5) != 0, facts.at(6) != 0, {}};
  for (size_t i = kFileFacts; i + kLinkFacts <= facts.size(); i += kLinkFacts) {
    const int64_t* link = &facts[i];
    contents.links.push_back({link[0], link[1], link[2], link[3], link[4], link[5]});
  }
  return contents;
}

std::vector<int64_t> Contents::facts() const {
  std::vector<int64_t> facts{int64_t(codec), sample_rate, coded_rate, channels,
                             lacks_start,    lacks_end,   is_cut};
  for (const Link& link : links) {
    facts.insert(facts.end(), {link.header_byte, link.end_byte, link.serial, link.base, link.skip,
                               link.samples});
  }
  return facts;
}

Scan scan_file(const ByteSource& bytes, int64_t start, CodecKind kind) {
  return Scanner(bytes, kind).run(start);
}

}  // namespace fastio::ogg
