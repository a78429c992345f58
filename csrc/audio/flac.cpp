#include "audio/flac.h"

#include <algorithm>
#include <cstring>

#include "audio/flac_frames.h"
#include "audio/seek_table.h"
#include "error.h"

namespace fastio {
namespace {

using flac::Frame;
using flac::FrameDecoder;
using flac::FrameFault;
using flac::FrameHeader;
using std::to_string;

constexpr int kStreamInfoBytes = 34;
constexpr int kMinFrameBytes = 9, kMaxFrameSamples = 65536;
// Of a partial file: a frame at or before the start of each span that it holds.
constexpr char kTableKind[] = "flac-1";

struct StreamInfo {
  AudioInfo audio;  // with 0 samples if the encoder did not know
  int bits;
  int64_t first_frame_byte;
};

StreamInfo parse_metadata(const ByteSource& bytes, HeaderWindow& window, int64_t position) {
  const auto need = [&](int count) {
    if (const uint8_t* found = window.peek(bytes, position, count)) return found;
    throw ClipError("the file is cut off: it ends inside the FLAC metadata");
  };
  std::optional<StreamInfo> stream;
  for (bool is_last = false; !is_last;) {
    const uint8_t* header = need(4);
    is_last = header[0] & 0x80;
    const int type = header[0] & 0x7F, size = load_unsigned(header + 1, 3, true);
    position += 4;
    if (type == 0) {
      if (size < kStreamInfoBytes) throw ClipError("the FLAC metadata is damaged");
      // 20 bits of rate, 3 of channels, 5 of sample width and 36 of length.
      const uint64_t packed = load_unsigned(need(kStreamInfoBytes) + 10, 8, true);
      const AudioInfo audio{int(packed >> 44), int(packed >> 41 & 7) + 1,
                            int64_t(packed << 28 >> 28)};
      stream = StreamInfo{audio, int(packed >> 36 & 31) + 1, 0};
    }
    position += size;
  }
  if (!stream) throw ClipError("the FLAC metadata is damaged: it has no STREAMINFO block");
  if (position != bytes.size() || stream->audio.samples) need(kMinFrameBytes);
  stream->first_frame_byte = position;
  return *stream;
}

class FlacReader final : public AudioReader {
 public:
  FlacReader(ByteSource bytes, const StreamInfo& stream)
      : bytes_(std::move(bytes)),
        info_(stream.audio),
        bits_(stream.bits),
        first_frame_byte_(stream.first_frame_byte),
        states_length_(stream.audio.samples > 0) {
    const int64_t audio_bytes = bytes_.size() - first_frame_byte_;
    if (audio_bytes == 0) throw ClipError("it holds no samples");
    if (info_.samples == 0) info_.samples = count_samples();
    if (info_.samples / kMaxFrameSamples > audio_bytes / kMinFrameBytes) {
      throw ClipError("the file is cut off or damaged: " + to_string(audio_bytes) +
                      " bytes cannot hold the " + to_string(info_.samples) + " samples it claims");
    }
  }

  AudioInfo info() const override { return info_; }
  StoredEncoding encoding() const override { return {"FLAC", bits_}; }
  bool states_length() const override { return states_length_; }

  void require_bytes(SampleSpan span) override {
    if (!bytes_.lacks_bytes()) return;
    FrameDecoder decoder(bytes_, info_.sample_rate, bits_);
    const Place start = seek(decoder, span.first);
    const int64_t end = span.first + span.count;
    std::optional<Frame> frame;
    for (Place place = start; place.sample < end;) {
      if (bytes_.read_ahead(place.byte, 0, kMaxFrameSamples) < kMaxFrameSamples) {
        const double left = double(end - place.sample) / info_.samples;
        bytes_.require({place.byte, place.byte + int64_t(left * bytes_.size())});
      }
      frame = next_frame(decoder, place, frame);
      place = {frame->end_byte, place.sample + frame->header.samples};
    }
    bytes_.require({frame->end_byte, frame->end_byte + flac::kMaxHeaderBytes});
    const std::shared_ptr<const Scan> known = bytes_.partial()->table(kTableKind);
    const auto table = known ? std::make_shared<Scan>(*known) : std::make_shared<Scan>();
    table->points.push_back({start.sample, start.byte});
    bytes_.partial()->set_table(kTableKind, table);
  }

  void read(SampleSpan span, int channel, float* out) override {
    check_channel(channel, info_.channels);
    FrameDecoder decoder(bytes_, info_.sample_rate, bits_);
    const int64_t end = span.first + span.count;
    Place place{first_frame_byte_, 0};
    if (span.first)
      place = bytes_.lacks_bytes() ? held_place(span.first) : seek(decoder, span.first);
    decoder.expect_bytes(1.125 * (end - place.sample) / info_.samples * bytes_.size());
    decoder.set_output(channel, span.count);
    std::optional<Frame> frame;
    while (place.sample < end) {
      frame = next_frame(decoder, place, frame);
      const Place next{frame->end_byte, place.sample + frame->header.samples};
      const int64_t first = std::max(place.sample, span.first), last = std::min(next.sample, end);
      if (first < last) {
        decoder.queue(*frame, first - place.sample, last - first, out + (first - span.first));
      }
      place = next;
    }
    decoder.flush();
    if (end == info_.samples && (place.sample > end || audio_follows(decoder, place.byte))) {
      throw ClipError("it holds more than the " + to_string(end) +
                      " samples that its FLAC header gives; re-encode it");
    }
  }

 private:
  struct Place {
    int64_t byte;
    int64_t sample;
  };

  // Turns the number in a frame's header into its first sample.
  struct Numbering {
    int64_t origin;
    int samples_per_step;

    int64_t first_sample(const Frame& frame) const {
      return (frame.header.number - origin) * samples_per_step;
    }
  };

  [[noreturn]] void fail_at(Place place, const std::string& cause) const {
    throw ClipError(cause + " (at byte " + to_string(place.byte) + ", after " +
                    seconds_text(double(place.sample) / info_.sample_rate) + ")");
  }

  void check_same_format(const FrameHeader& header) const {
    if (header.sample_rate == info_.sample_rate && header.channels == info_.channels) return;
    const std::string change =
        header.channels == info_.channels
            ? to_string(info_.sample_rate) + " to " + to_string(header.sample_rate) + " Hz"
            : to_string(info_.channels) + " to " + to_string(header.channels) + " channels";
    throw ClipError("its format changes mid-stream from " + change + "; re-encode it");
  }

  Frame next_frame(FrameDecoder& decoder, Place place, const std::optional<Frame>& previous) const {
    Frame frame;
    switch (decoder.parse(place.byte, frame)) {
      case FrameFault::kNone:
        break;
      case FrameFault::kCutOff:
        fail_at(place, "the file is cut off");
      case FrameFault::kNoHeader:
        fail_at(place, "the file is damaged or cut off: a FLAC frame header is missing");
      case FrameFault::kMalformed:
        fail_at(place, "the file is damaged: a FLAC frame is malformed");
      case FrameFault::kChecksum:
        fail_at(place, "the file is damaged: a FLAC frame fails its checksum");
    }
    check_same_format(frame.header);
    if (previous) {
      const int64_t step = frame.header.number - previous->header.number;
      if (step != 1 && step != previous->header.samples) {
        fail_at(place, "the file is damaged: FLAC frames are missing or out of order");
      }
    }
    return frame;
  }

  bool audio_follows(FrameDecoder& decoder, int64_t position) const {
    uint8_t magic[4];
    if (bytes_.size() - position < kMinFrameBytes) return false;
    bytes_.read(position, sizeof magic, magic);
    return std::memcmp(magic, "fLaC", sizeof magic) == 0 || decoder.header_at(position);
  }

  // Old encoders count samples without setting the flag that says so. Two headers show the truth.
  Numbering find_numbering(FrameDecoder& decoder) const {
    const Frame first = next_frame(decoder, {first_frame_byte_, 0}, std::nullopt);
    const auto second = decoder.header_at(first.end_byte);
    const bool counts_samples =
        second && second->number - first.header.number == first.header.samples;
    return {first.header.number, counts_samples ? 1 : first.header.samples};
  }

  // A frame that starts at `target` or shortly before. Seek tables are coarse, often absent and
  // sometimes stale, so this searches the frames themselves.
  Place seek(FrameDecoder& decoder, int64_t target) const {
    constexpr int64_t kCloseBytes = 24 << 10;
    constexpr int kInterpolations = 6;  // then bisection, which any bit rate converges under
    Place low{first_frame_byte_, 0}, high{bytes_.size(), info_.samples};
    std::optional<Numbering> numbering;
    for (int attempt = 0; high.byte - low.byte > kCloseBytes; ++attempt) {
      int64_t guess = (low.byte + high.byte) / 2;
      if (attempt < kInterpolations) {
        const double share = double(target - low.sample) / (high.sample - low.sample);
        const int64_t ahead = share * (high.byte - low.byte);
        if (attempt == 0 && ahead < kCloseBytes && target < kMaxFrameSamples) break;
        guess = low.byte + std::max<int64_t>(1, ahead - kCloseBytes / 2);
      }
      if (!numbering) numbering = find_numbering(decoder);
      const auto frame = decoder.find(guess, high.byte);
      if (frame) check_same_format(frame->header);
      const int64_t sample = frame ? numbering->first_sample(*frame) : high.sample;
      if (sample <= low.sample) {
        fail_at(low, "the file is damaged: later FLAC frames are out of order");
      }
      if (sample > target) {
        high = {guess, sample};
        continue;
      }
      low = {frame->begin_byte, sample};
      if (target - sample < 4 * frame->header.samples) break;
    }
    return low;
  }

  // A search could stray from the bytes that are held.
  Place held_place(int64_t target) const {
    Place place{first_frame_byte_, 0};
    if (const std::shared_ptr<const Scan> table = bytes_.partial()->table(kTableKind)) {
      for (const auto [sample, byte] : table->points) {
        if (sample > place.sample && sample <= target) place = {byte, sample};
      }
    }
    return place;
  }

  // Encoders that write to a pipe leave the length out. The last frame's header gives it.
  int64_t count_samples() const {
    FrameDecoder decoder(bytes_, info_.sample_rate, bits_);
    const Numbering numbering = find_numbering(decoder);
    std::optional<Frame> last;
    for (int64_t tail_bytes = 16 << 10; !last; tail_bytes *= 4) {
      const int64_t begin = std::max(first_frame_byte_, bytes_.size() - tail_bytes);
      last = decoder.find(begin, bytes_.size());
      if (!last && begin == first_frame_byte_) throw ClipError("the file changed while being read");
    }
    for (;;) {
      check_same_format(last->header);
      const Place end{last->end_byte, numbering.first_sample(*last) + last->header.samples};
      if (end.sample <= 0) throw ClipError("the file is damaged: FLAC frames are out of order");
      uint8_t next_byte = 0;
      if (end.byte < bytes_.size()) bytes_.read(end.byte, 1, &next_byte);
      if (next_byte != 0xFF) return end.sample;  // the end, or a tag
      last = next_frame(decoder, end, last);
    }
  }

  ByteSource bytes_;
  AudioInfo info_;
  const int bits_;
  const int64_t first_frame_byte_;
  bool states_length_;
};

}  // namespace

std::unique_ptr<AudioReader> open_flac(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                       const AudioLimits& limits) {
  const uint8_t* magic = window.peek(bytes, start, 4);
  if (!magic || std::memcmp(magic, "fLaC", 4) != 0) return nullptr;
  const StreamInfo stream = parse_metadata(bytes, window, start + 4);
  check_format(stream.audio.sample_rate, stream.audio.channels, limits);
  return std::make_unique<FlacReader>(std::move(bytes), stream);
}

}  // namespace fastio
