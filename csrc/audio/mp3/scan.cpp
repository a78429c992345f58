#include "audio/mp3/scan.h"

#include <cmath>
#include <cstring>

#include "error.h"

namespace fastio::mp3 {
namespace {

using std::to_string;

constexpr int kDecoderDelaySamples = 529;
constexpr int kFramesPerPoint = 8;
// Chance does not line up as many headers.
constexpr int kConvincingFrames = 4;

// The frame that encoders put first: Xing or Info with LAME's additions, or Fraunhofer's VBRI.
// 0 means unknown.
struct InfoTag {
  int64_t frames = 0, size_bytes = 0;
  int delay_samples = 0, padding_samples = 0;
  bool is_xing = false;  // other decoders play a VBRI frame as silence, and trim nothing
};

std::optional<InfoTag> read_info_tag(BlockReader& blocks, int64_t position, const Header& header) {
  const uint8_t* const frame = blocks.peek(position, header.size_bytes);
  if (!frame) return std::nullopt;
  const auto number = [&](int at, int count) {
    return at + count <= header.size_bytes ? load_unsigned(frame + at, count, true) : 0;
  };
  const auto has_name = [&](int at, const char* name) {
    return at + 4 <= header.size_bytes && std::memcmp(frame + at, name, 4) == 0;
  };
  InfoTag tag;
  if (constexpr int kVbri = 36; has_name(kVbri, "VBRI")) {
    tag.size_bytes = number(kVbri + 10, 4), tag.frames = number(kVbri + 14, 4);
    return tag;
  }
  int at = kHeaderBytes + side_info_bytes(header.format);  // a checksum does not move it
  if (!has_name(at, "Xing") && !has_name(at, "Info")) return std::nullopt;
  tag.is_xing = true;
  const int flags = number(at + 4, 4);
  at += 8;
  if (flags & 1) tag.frames = number(at, 4), at += 4;
  if (flags & 2) tag.size_bytes = number(at, 4), at += 4;
  at += (flags & 4 ? 100 : 0) + (flags & 8 ? 4 : 0);  // a coarse seek table, and the quality
  const int trim = number(at, 1) ? number(at + 21, 3) : 0;
  tag.delay_samples = trim >> 12, tag.padding_samples = trim & 0xFFF;
  return tag;
}

// Whether `count` frames of one format follow one another from `position`.
bool has_frames(BlockReader& blocks, int64_t position, int free_bytes, int count) {
  const std::optional<Header> first = blocks.header_at(position, free_bytes);
  for (int i = 0; i < count; ++i) {
    const std::optional<Header> header = blocks.header_at(position, free_bytes);
    if (!header || !(header->format == first->format)) return false;
    position += header->size_bytes;
  }
  return true;
}

// Whether two frames start at `position`, or one that only tags follow.
bool starts_stream(BlockReader& blocks, int64_t position, int free_bytes) {
  const std::optional<Header> first = blocks.header_at(position, free_bytes);
  if (!first) return false;
  position += first->size_bytes;
  return blocks.header_at(position, free_bytes) ||
         blocks.skip_tags_and_padding(position) == blocks.size();
}

// 0 unless a stream in free format starts at `position`.
int measure_free_bytes(BlockReader& blocks, int64_t position) {
  if (blocks.header_at(position, 0) || !blocks.header_at(position, kMaxFrameBytes)) return 0;
  for (int count : {kConvincingFrames, 2}) {
    for (int size = kHeaderBytes; size < kMaxFrameBytes; ++size) {
      if (has_frames(blocks, position, size, count)) return size;
    }
  }
  return 0;
}

// The first of several frames in a row, from `position` up to `end`.
std::optional<int64_t> search(BlockReader& blocks, int64_t position, int64_t end, int free_bytes) {
  constexpr int64_t kStepBytes = 512;
  for (end = std::min(end, blocks.size()); position < end;) {
    const int count = std::min(kStepBytes, end - position);
    const uint8_t* const bytes = blocks.peek(position, count);
    const auto* const sync = static_cast<const uint8_t*>(std::memchr(bytes, 0xFF, count));
    position += sync ? sync - bytes : count;
    if (sync && has_frames(blocks, position++, free_bytes, kConvincingFrames)) return position - 1;
  }
  return std::nullopt;
}

// MP4, Matroska and others can hold MP3 frames too, with trimming of their own. WAV adds nothing.
bool may_be_container(BlockReader& blocks, int64_t position) {
  constexpr int kWavTagOfMp3 = 0x55;
  const uint8_t* const wav = blocks.peek(position, 22);
  if (wav && std::memcmp(wav + 8, "WAVEfmt ", 8) == 0) {
    return load_unsigned(wav + 20, 2, false) != kWavTagOfMp3;
  }
  const uint8_t* const bytes = blocks.peek(position, 8);
  const auto is_name = [](const uint8_t* four) {
    return std::all_of(four, four + 4, [](int c) { return c >= ' ' && c <= '~'; });
  };
  if (!bytes || is_name(bytes) || is_name(bytes + 4)) return true;
  constexpr uint32_t kMatroska = 0x1A45DFA3, kAsf = 0x3026B275, kProgramStream = 0x000001BA;
  constexpr uint32_t kFlash = 0x464C5601;
  const uint32_t magic = load_unsigned(bytes, 4, true);
  return magic == kMatroska || magic == kAsf || magic == kProgramStream || magic == kFlash;
}

std::string describe(Format format) {
  return to_string(format.channels) + " channel(s) at " + to_string(sample_rate(format)) + " Hz";
}

// Where audio goes on after a break at `end`, as it does in files that were joined.
std::optional<int64_t> find_more_frames(BlockReader& blocks, int64_t end, const Stream& stream) {
  const std::optional<Header> next = blocks.header_at(end, stream.free_bytes);
  if (next && end + next->size_bytes > blocks.size()) return std::nullopt;
  const int64_t resumed = blocks.skip_tags_and_padding(end);
  if (starts_stream(blocks, resumed, stream.free_bytes)) {
    const Header header = *blocks.header_at(resumed, stream.free_bytes);
    if (!(header.format == stream.format)) {
      throw ClipError("its format changes mid-stream from " + describe(stream.format) + " to " +
                      describe(header.format) + "; re-encode it");
    }
    // Zeros with no tag to mark a new file are a hole, such as a broken download leaves.
    bool is_marked = read_info_tag(blocks, resumed, header).has_value();
    for (int64_t at = end; at < resumed && !is_marked; ++at) is_marked = *blocks.peek(at, 1);
    if (is_marked && resumed > end) return resumed;
  }
  if (const auto found = search(blocks, resumed, blocks.size(), stream.free_bytes)) {
    throw ClipError("the file is damaged: bytes " + to_string(end) + " to " + to_string(*found) +
                    " are not MP3 frames; re-encode it to accept the gap");
  }
  return std::nullopt;
}

// Some encoders count the tag's own frame, and some tools change one of the two numbers only.
void check_promise(const InfoTag& tag, int64_t frames, int64_t stream_bytes, bool ends_in_frame) {
  if (tag.size_bytes ? stream_bytes >= tag.size_bytes : tag.frames == 0) return;
  if (frames < tag.frames - 1) {
    throw ClipError("the file is cut off: it holds " + to_string(frames) + " of its " +
                    to_string(tag.frames) + " MP3 frames");
  }
  if (ends_in_frame && (frames < tag.frames || tag.frames == 0)) {
    throw ClipError("the file is cut off: its last MP3 frame is incomplete");
  }
}

// A broken download leaves zeros where the rest would be. Padding is far shorter.
void check_zeros(BlockReader& blocks, int64_t end, int64_t stream_bytes) {
  constexpr int64_t kAlwaysPaddingBytes = 1024, kNeverPaddingBytes = 64 << 10;
  const int64_t most = std::clamp(stream_bytes / 4, kAlwaysPaddingBytes, kNeverPaddingBytes);
  for (int64_t zeros = 0; zeros <= most; ++zeros) {
    const uint8_t* const byte = blocks.peek(end + zeros, 1);
    if (!byte || *byte) return;
  }
  throw ClipError("the file is cut off: from byte " + to_string(end) +
                  " on, it holds zeros in place of MP3 frames; get it again, or re-encode it to "
                  "accept the loss");
}

}  // namespace

std::vector<int64_t> Stream::to_facts() const {
  return {format.rate_index, format.channels, free_bytes,   frames,
          first_sample,      samples,         states_length};
}

Stream Stream::from_facts(const std::vector<int64_t>& facts) {
  const auto fact = [&](size_t i, int64_t least, int64_t most) {
    if (i < facts.size() && facts[i] >= least && facts[i] <= most) return facts[i];
    throw ClipError("its seek table in the user's cache folder is damaged; delete that");
  };
  constexpr int64_t kHuge = int64_t{1} << 50;
  return {{int(fact(0, 0, 8)), int(fact(1, 1, 2))},
          int(fact(2, 0, kMaxFrameBytes - 1)),
          fact(3, 1, kHuge),
          fact(4, 0, kHuge),
          fact(5, 1, kHuge),
          fact(6, 0, 1) != 0};
}

std::optional<int64_t> find_first_frame(BlockReader& blocks, int64_t position) {
  constexpr int kMaxJunkBytes = 1 << 16;
  const int64_t start = blocks.skip_tags_and_padding(position);
  if (starts_stream(blocks, start, measure_free_bytes(blocks, start))) return start;
  if (blocks.header_at(start, 0)) {
    throw ClipError("the file is damaged or cut off within its first two MP3 frames");
  }
  // Taggers, servers and cuts leave junk before the frames. A Xing frame shows that it is no more.
  blocks.read_ahead_to(start + kMaxJunkBytes);
  const std::optional<int64_t> found = search(blocks, start, start + kMaxJunkBytes, 0);
  if (!found || !may_be_container(blocks, position) || position > 0) return found;
  return read_info_tag(blocks, *found, *blocks.header_at(*found, 0)) ? found : std::nullopt;
}

Scan scan_frames(BlockReader& blocks, int64_t first_frame_byte) {
  blocks.read_ahead_to(blocks.size());
  Stream stream{};
  stream.free_bytes = measure_free_bytes(blocks, first_frame_byte);
  const std::optional<Header> first = blocks.header_at(first_frame_byte, stream.free_bytes);
  if (!first) throw ClipError("the file changed while it was being read");
  stream.format = first->format;
  const std::optional<InfoTag> tag = read_info_tag(blocks, first_frame_byte, *first);

  Scan scan;
  int64_t end = first_frame_byte + (tag && tag->is_xing ? first->size_bytes : 0);
  // Some tools write the tag's frame with another channel mode than the audio has.
  if (const auto audio = blocks.header_at(end, stream.free_bytes)) stream.format = audio->format;
  for (std::optional<int64_t> run = end; run; run = find_more_frames(blocks, end, stream)) {
    for (end = *run; const auto header = blocks.header_at(end, stream.free_bytes);) {
      if (!(header->format == stream.format) || end + header->size_bytes > blocks.size()) break;
      if (stream.frames++ % kFramesPerPoint == 0) scan.points.push_back({stream.frames - 1, end});
      end += header->size_bytes;
    }
  }
  const int64_t stream_bytes = end - first_frame_byte;
  int64_t end_sample = stream.frames * frame_samples(stream.format);
  if (tag) {
    check_promise(*tag, stream.frames, stream_bytes, blocks.has_text(end, "\xFF"));
    stream.states_length = tag->frames > 0;
  }
  if (!stream.states_length) check_zeros(blocks, end, stream_bytes);
  if (tag && tag->is_xing) {
    stream.first_sample = tag->delay_samples + kDecoderDelaySamples;
    const bool is_joined =
        stream.frames > tag->frames && stream_bytes > tag->size_bytes && tag->size_bytes > 0;
    if (!is_joined) end_sample -= std::max(0, tag->padding_samples - kDecoderDelaySamples);
  }
  stream.samples = end_sample - stream.first_sample;
  if (stream.samples <= 0) throw ClipError("it holds no samples");
  scan.facts = stream.to_facts();
  scan.seconds = double(stream.samples) / sample_rate(stream.format);
  return scan;
}

std::optional<Scan> stated_frames(BlockReader& blocks, int64_t first_frame_byte) {
  const std::optional<Header> first = blocks.header_at(first_frame_byte, 0);
  const auto tag = first ? read_info_tag(blocks, first_frame_byte, *first) : std::nullopt;
  if (!tag || !tag->is_xing || !tag->frames || !tag->size_bytes) return std::nullopt;
  const int64_t start = first_frame_byte + first->size_bytes;
  const int64_t end = first_frame_byte + tag->size_bytes;
  const std::optional<Header> audio = blocks.header_at(start, 0);
  if (!audio || end > blocks.size() || blocks.skip_tags_and_padding(end) != blocks.size())
    return {};

  const int samples_each = frame_samples(audio->format);
  const int64_t first_sample = tag->delay_samples + kDecoderDelaySamples;
  const int64_t padding = std::max(0, tag->padding_samples - kDecoderDelaySamples);
  const int64_t samples = tag->frames * samples_each - padding - first_sample;
  if (samples <= 0 || tag->frames > tag->size_bytes / audio->payload_start()) return std::nullopt;
  Scan scan{
      Stream{audio->format, 0, tag->frames, first_sample, samples, true}.to_facts(), {}, 0, true};
  const double frame_bytes = 125.0 * samples_each * audio->kilobits / sample_rate(audio->format);
  if (std::abs(tag->frames * frame_bytes - (end - start)) <= kMaxStatedErrorBytes) {
    for (int64_t frame = 0; frame < tag->frames; frame += 2 * kFramesPerPoint) {
      scan.points.push_back({frame, start + std::llround(frame * frame_bytes)});
    }
  }
  return scan;
}

std::optional<AudioInfo> stated_info(const ByteSource& bytes, int64_t start,
                                     const AudioLimits& limits) {
  BlockReader blocks(bytes);
  const std::optional<Scan> stated = stated_frames(blocks, blocks.skip_tags_and_padding(start));
  if (!stated) return std::nullopt;
  const Stream stream = Stream::from_facts(stated->facts);
  check_format(sample_rate(stream.format), stream.format.channels, limits);
  return AudioInfo{sample_rate(stream.format), stream.format.channels, stream.samples};
}

}  // namespace fastio::mp3
