#include "audio/track/mp4_header.h"

#include <algorithm>
#include <cstdio>

#include "error.h"

namespace fastio::track::mp4 {
namespace {

Box first_audio_track(ByteWindow& file, const Box& movie) {
  Box found;
  for_each_child(file, movie, [&](const Box& track) {
    if (track.name != name("trak")) return true;
    const Box handler = find(file, track, {name("mdia"), name("hdlr")});
    if (handler && Fields(file, handler).skip(8).number(4) == name("soun")) found = track;
    return !found;
  });
  return found;
}

// In `mvhd` and `mdhd` it is the timescale, and in `tkhd` the track's number.
uint32_t number_after_times(ByteWindow& file, const Box& box) {
  Fields fields(file, box);
  const int time_bytes = fields.time_bytes();
  return fields.skip(2 * time_bytes).number(4);
}

// `esds` nests descriptors (ISO/IEC 14496-1), each with a tag and a size in groups of 7 bits.
std::optional<Codec> codec_of_descriptors(Fields fields) {
  constexpr int kStreamTag = 3, kDecoderTag = 4, kConfigTag = 5;
  constexpr int kMpeg4Audio = 0x40, kMpeg2LowComplexity = 0x67;
  const auto enter = [&](uint64_t tag) -> int64_t {
    if (fields.bytes_left() < 2 || fields.number(1) != tag) return -1;
    int64_t size = 0;
    for (int i = 0, part = 0x80; i < 4 && part & 0x80; ++i) {
      part = fields.number(1);
      size = size << 7 | (part & 0x7F);
    }
    return size;
  };
  fields.skip(4);
  if (enter(kStreamTag) < 0) return std::nullopt;
  const bool has_links = fields.skip(2).number(1) & 0xE0;
  if (has_links || enter(kDecoderTag) < 0) return std::nullopt;
  const int type = fields.number(1);
  if (type != kMpeg4Audio && type != kMpeg2LowComplexity) return std::nullopt;
  fields.skip(12);
  const int64_t size = enter(kConfigTag);
  if (size < 0 || size > fields.bytes_left()) return std::nullopt;
  return Codec::of_aac(fields.bytes(size));
}

// `dOps` is Opus's own header without its name, and big-endian.
std::optional<Codec> codec_of_opus(std::string_view stored) {
  if (stored.size() < 11) return std::nullopt;
  std::string head = "OpusHead" + std::string(stored);
  for (const auto& [at, count] : {std::pair(10, 2), {12, 4}, {16, 2}}) {
    std::reverse(&head[at], &head[at + count]);
  }
  return Codec::identify(head);
}

std::optional<Codec> codec_of(ByteWindow& file, const Box& descriptions) {
  if (Fields(file, descriptions).skip(4).number(4) != 1) return std::nullopt;
  const Box entry = box_at(file, descriptions.body + 8, descriptions.end);
  if (!entry || entry.end > descriptions.end) fail_box(descriptions.start);
  const auto names = {name("mp4a"), name("Opus"), name("fLaC")};
  if (!std::count(names.begin(), names.end(), entry.name)) return std::nullopt;
  // QuickTime's later versions have more fields before the boxes. ISO's version 1 does not.
  const int version =
      Fields(file, descriptions).number(1) ? 0 : Fields(file, entry).skip(8).number(2);
  if (version > 2) return std::nullopt;
  const Box rest = entry.after(version == 2 ? 64 : version == 1 ? 44 : 28);
  const auto body_of = [&](const Box& box) { return file.view(box.body, box.end - box.body); };
  if (entry.name == name("Opus")) {
    const Box head = find(file, rest, {name("dOps")});
    return head ? codec_of_opus(body_of(head)) : std::nullopt;
  }
  if (entry.name == name("fLaC")) {
    const Box head = find(file, rest, {name("dfLa")}).after(4);
    if (head.end <= head.body) return std::nullopt;
    return Codec::identify("fLaC" + std::string(body_of(head)));
  }
  Box descriptors = find(file, rest, {name("esds")});
  if (!descriptors) descriptors = find(file, rest, {name("wave"), name("esds")});
  return descriptors ? codec_of_descriptors({file, descriptors}) : std::nullopt;
}

// False for a list that does more than trim the two ends.
bool read_edits(ByteWindow& file, const Box& list, double movie_timescale, Header& header) {
  constexpr uint32_t kNormalSpeed = 0x10000;
  Fields fields(file, list);
  const int time_bytes = fields.time_bytes();
  for (int64_t left = fields.number(4); left > 0; --left) {
    const uint64_t duration = fields.number(time_bytes), start = fields.number(time_bytes);
    const uint32_t speed = fields.number(4);
    if (start >> (8 * time_bytes - 1)) continue;  // An empty edit only lines it up with pictures.
    if (header.edit || speed != kNormalSpeed || movie_timescale == 0) return false;
    header.edit = {start / header.timescale, duration / movie_timescale, 1 / movie_timescale};
  }
  return true;
}

}  // namespace

std::optional<Header> parse_header(ByteWindow& file, const Box& movie) {
  const Box track = first_audio_track(file, movie);
  const Box table = find(file, track, {name("mdia"), name("minf"), name("stbl")});
  const Box descriptions = find(file, table, {name("stsd")});
  const std::optional<Codec> codec = descriptions ? codec_of(file, descriptions) : std::nullopt;
  if (!codec) return std::nullopt;
  Header header;
  header.codec = *codec;
  header.movie = movie;
  header.fragment_defaults = find(file, movie, {name("mvex")});
  header.sizes = find(file, table, {name("stsz")});
  header.chunk_runs = find(file, table, {name("stsc")});
  header.durations = find(file, table, {name("stts")});
  header.chunk_offsets = find(file, table, {name("stco")});
  if (!header.chunk_offsets) header.chunk_offsets = find(file, table, {name("co64")});
  const Box movie_times = find(file, movie, {name("mvhd")});
  const Box track_times = find(file, track, {name("tkhd")});
  const Box media_times = find(file, track, {name("mdia"), name("mdhd")});
  if (!(header.sizes && header.chunk_runs && header.durations && header.chunk_offsets &&
        movie_times && track_times && media_times)) {
    return std::nullopt;
  }
  header.track_id = number_after_times(file, track_times);
  header.timescale = number_after_times(file, media_times);
  if (header.timescale == 0) return std::nullopt;
  const Box edits = find(file, track, {name("edts"), name("elst")});
  if (edits && !read_edits(file, edits, number_after_times(file, movie_times), header)) {
    return std::nullopt;
  }
  return header;
}

std::optional<Gapless> find_gapless_tag(ByteWindow& file, const Box& movie) try {
  std::optional<Gapless> found;
  const Box tags =
      find(file, find(file, movie, {name("udta"), name("meta")}).after(4), {name("ilst")});
  for_each_child(file, tags, [&](const Box& tag) {
    if (tag.name != name("----")) return true;
    const Box label = find(file, tag, {name("name")}).after(4);
    if (label.end - label.body != 8 || file.view(label.body, 8) != "iTunSMPB") return true;
    const Box value = find(file, tag, {name("data")}).after(8);
    const std::string text(
        file.view(value.body, std::clamp<int64_t>(value.end - value.body, 0, 64)));
    unsigned delay, padding;
    unsigned long long length;
    if (std::sscanf(text.c_str(), "%*8x %8x %8x %16llx", &delay, &padding, &length) == 3) {
      found = {double(delay), double(padding), double(length)};
    }
    return false;
  });
  return found;
} catch (const ClipError&) {
  return std::nullopt;  // A tagger's mistake does not spoil the audio.
}

}  // namespace fastio::track::mp4
