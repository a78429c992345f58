#include "audio/ogg/file.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "audio/codec/decode.h"
#include "error.h"

namespace fastio::ogg {
namespace {

[[noreturn]] void fail_changed() { throw ClipError("it changed while it was being read"); }

[[noreturn]] void fail_partial(const char* cause) {
  throw ClipError(std::string("the file is cut off: ") + cause +
                  "; if its recorder writes them so, pass "
                  "limits=fastio.Limits(allow_partial_streams=True)");
}

ByteSource loaded_if_short(ByteSource bytes) {
  bytes.load_if_under(SeekTable::kMinKeptBytes);
  return bytes;
}

// The header of the same Opus stream with no delay to drop, to be decoded at `sample_rate`.
std::string excerpt_header(std::string header, int32_t sample_rate) {
  constexpr int kPreSkipAt = 10, kRateAt = 12;
  header[kPreSkipAt] = header[kPreSkipAt + 1] = 0;
  std::memcpy(&header[kRateAt], &sample_rate, sizeof sample_rate);
  return header;
}

}  // namespace

std::optional<CodecKind> find_codec(const ByteSource& bytes, HeaderWindow& window, int64_t start) {
  const uint8_t* magic = window.peek(bytes, start, 4);
  if (!magic || std::memcmp(magic, "OggS", 4) != 0) return std::nullopt;
  PageReader pages(bytes, start, start);
  CodecKind kind = CodecKind::kOther;
  for (std::optional<Page> page; (page = pages.next()) && page->is_first;) {
    if (const std::optional<Codec> codec = identify_codec(*page)) kind = codec->kind;
    if (kind == CodecKind::kOpus || kind == CodecKind::kVorbis) break;
  }
  return kind;
}

Codec codec_of(const std::vector<std::string>& headers) {
  std::optional<Codec> codec = Codec::identify(headers[0]);
  if (!codec) fail_changed();
  if (codec->kind == CodecKind::kVorbis) codec->read_setup(headers.back());
  return *codec;
}

std::unique_ptr<OggFile> OggFile::open(const AudioSource& source, const AudioLimits& limits,
                                       int wanted_rate) {
  ByteSource bytes(source);
  HeaderWindow window;
  const int64_t start = skip_id3_tags(bytes, window);
  const std::optional<CodecKind> kind = find_codec(bytes, window, start);
  if (!kind) return nullptr;
  auto file = std::make_unique<OggFile>(std::move(bytes), start, *kind, limits, wanted_rate);
  return file->codec() == CodecKind::kOther ? nullptr : std::move(file);
}

OggFile::OggFile(ByteSource bytes, int64_t start, CodecKind kind, const AudioLimits& limits,
                 int wanted_rate)
    : bytes_(loaded_if_short(std::move(bytes))),
      table_(bytes_, kTableKind, [&] { return scan_file(bytes_, start, kind); }),
      contents_(Contents::of_facts(table_.facts())) {
  if (!limits.allow_partial_streams) {
    if (contents_.is_cut) fail_partial("its Ogg stream breaks off, with no end mark");
    if (contents_.lacks_start) fail_partial("its Ogg stream lacks its first pages");
  }
  if (contents_.codec == CodecKind::kOther) return;
  check_format(contents_.sample_rate, contents_.channels, limits);
  info_ = {int(contents_.sample_rate), contents_.channels, 0};
  if (contents_.codec == CodecKind::kOpus) {
    info_.sample_rate = opus_decoding_rate(info_.sample_rate, contents_.coded_rate, wanted_rate);
    clock_ticks_ = kOpusClockRate / info_.sample_rate;
  }
  for (const Link& link : contents_.links) info_.samples += samples_of(link);
  if (info_.samples == 0) throw ClipError("it holds no samples");
}

int64_t OggFile::samples_of(const Link& link) const {
  if (contents_.codec != CodecKind::kOpus) return link.samples;
  // Rounded down at the file's own rate, as by libsndfile, and from there up, as by resampling.
  const int own_ticks = kOpusClockRate / contents_.sample_rate;
  return (link.samples / own_ticks * own_ticks + clock_ticks_ - 1) / clock_ticks_;
}

std::vector<Piece> OggFile::pieces(SampleSpan span) const {
  std::vector<Piece> pieces;
  int64_t link_start = 0;
  for (const Link& link : contents_.links) {
    const int64_t link_end = link_start + samples_of(link);
    const int64_t first = std::max(span.first, link_start);
    const int64_t count = std::min(span.first + span.count, link_end) - first;
    if (count > 0) pieces.push_back({&link, first - link_start + link.skip / clock_ticks_, count});
    link_start = link_end;
  }
  return pieces;
}

std::vector<std::string> OggFile::read_headers(const Link& link) const {
  const size_t count = contents_.codec == CodecKind::kVorbis ? 3 : 1;
  std::vector<std::string> headers;
  PageReader pages(bytes_, link.header_byte, link.header_byte);
  PacketJoiner joiner;
  while (headers.size() < count) {
    const std::optional<Page> page = pages.next();
    if (!page) fail_changed();
    if (page->serial != link.serial) continue;
    joiner.add(*page, [&](Packet packet, int64_t) { headers.emplace_back(packet); });
  }
  headers.resize(count);
  const Codec codec = codec_of(headers);
  if (codec.kind != contents_.codec || codec.channels != info_.channels) fail_changed();
  return headers;
}

void OggFile::read_packets(const Piece& piece, Codec codec,
                           const std::function<void(Packet, int64_t, int)>& take) const {
  const Link& link = *piece.link;
  const int64_t from = piece.first * clock_ticks_ - codec.warm_up_ticks();
  const int64_t to = (piece.first + piece.count) * clock_ticks_;
  const SeekPoint point = table_.at_or_before(link.base + from);
  // Without a point in this link before `from`, reading starts at the link's headers.
  bool is_at_point = point.byte > link.header_byte && point.sample <= link.base + from;
  int headers_left = is_at_point ? 0 : codec.header_packets;
  const std::optional<SeekPoint> beyond = table_.after(link.base + to);
  const ByteRange range{is_at_point ? point.byte : link.header_byte,
                        std::min(link.end_byte, beyond ? beyond->byte : link.end_byte)};
  bytes_.require(range);
  PageReader pages(bytes_, range.start, range.stop);
  PacketJoiner joiner;
  for (int64_t position = 0; position < to;) {
    const std::optional<Page> page = pages.next();
    if (!page || page->byte >= link.end_byte) fail_changed();
    if (page->serial != link.serial) continue;
    joiner.add(*page, [&](Packet packet, int64_t) {
      if (headers_left > 0) return void(--headers_left);
      const int ticks = codec.samples_of(packet);
      if (ticks < 0 || position >= to) return;
      position = std::exchange(is_at_point, false) ? point.sample - link.base : position + ticks;
      if (position >= from) take(packet, (position - ticks) / clock_ticks_, ticks / clock_ticks_);
    });
  }
}

std::vector<Excerpt> OggFile::excerpts(SampleSpan span) const {
  std::vector<Excerpt> excerpts;
  for (const Piece& piece : pieces(span)) {
    const std::vector<std::string> headers = read_headers(*piece.link);
    const bool is_opus = contents_.codec == CodecKind::kOpus;
    PageWriter writer;
    writer.add(is_opus ? excerpt_header(headers[0], info_.sample_rate) : headers[0], 0);
    writer.end_page();
    writer.add(is_opus ? Packet("OpusTags\0\0\0\0\0\0\0\0", 16) : kEmptyVorbisTags, 0);
    if (!is_opus) writer.add(headers[2], 0);
    writer.end_page();
    std::optional<int64_t> origin;
    read_packets(piece, codec_of(headers), [&](Packet packet, int64_t first, int count) {
      if (!origin) origin = is_opus ? first : first + count;
      writer.add(packet, (first + count - *origin) * clock_ticks_);
    });
    excerpts.push_back({writer.finish(), piece.first - origin.value_or(0), piece.count});
  }
  return excerpts;
}

}  // namespace fastio::ogg
