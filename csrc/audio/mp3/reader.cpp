#include "audio/mp3/reader.h"

#include <cmath>
#include <cstring>

#include "audio/mp3/scan.h"
#include "error.h"
#include "scratch.h"
#include "simd_level.h"

namespace fastio::mp3 {
namespace {

// A granule's samples depend on the two before it, through the overlap and the synthesis window.
constexpr int kWarmUpGranules = 2;
// A frame's data may start this far back, in the payloads of earlier frames.
constexpr int kMaxReservoirBytes = 511;

const Kernel& chosen_kernel() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2Kernel;
#endif
  return kBaselineKernel;
}

// A subband reaches half its width below its own edge.
int subbands_below(int wanted_rate, int sample_rate) {
  if (wanted_rate <= 0) return kSubbands;
  return std::min<double>(kSubbands,
                          std::ceil(double(kSubbands) * wanted_rate / sample_rate + 0.5));
}

// Walks over frames, and joins their payloads into the main data.
class FrameCursor {
 public:
  static constexpr int kDataBytes =
      kMaxReservoirBytes + kMaxLanes * kMaxFrameBytes + kDataPaddingBytes;

  FrameCursor(BlockReader& blocks, const Stream& stream, uint8_t* main_data)
      : blocks_(blocks), stream_(stream), main_data_(main_data) {}

  // Goes to `frame`, with the reservoir that a walk from the start would have there.
  // Short steps back read the fewest bytes.
  void seek(const SeekTable& table, int64_t frame, bool takes_short_steps) {
    const int64_t frame_bytes = std::max<int64_t>(1, blocks_.size() / stream_.frames);
    for (int64_t back = 2 * kMaxReservoirBytes / frame_bytes + 1;;
         back += takes_short_steps ? 4 : 3 * back) {
      const SeekPoint point = table.at_or_before(std::max<int64_t>(0, frame - back));
      byte_ = table.is_stated() ? frame_near(point.byte) : point.byte, data_bytes_ = 0;
      for (int64_t passed = point.sample; passed < frame; ++passed) {
        Frame unused;
        take(unused);
        drop_old_data();
      }
      if (data_bytes_ == kMaxReservoirBytes || point.sample == 0 || back > frame) return;
    }
  }

  void take(Frame& frame) {
    std::optional<Header> header = blocks_.header_at(byte_, stream_.free_bytes);
    if (!header) {
      byte_ = blocks_.skip_tags_and_padding(byte_);
      header = blocks_.header_at(byte_, stream_.free_bytes);
    }
    const bool fits = header && header->format == stream_.format;
    const uint8_t* const bytes = fits ? blocks_.peek(byte_, header->size_bytes) : nullptr;
    if (!bytes) throw ClipError("the file changed while it was being read");
    byte_ += header->size_bytes;

    const uint8_t* const side_info = bytes + header->side_info_start;
    const bool is_mpeg1 = frame_granules(stream_.format) == 2;
    const int first_byte =
        data_bytes_ - (is_mpeg1 ? load_unsigned(side_info, 2, true) >> 7 : *side_info);
    const int payload_bytes = header->size_bytes - header->payload_start();
    std::memcpy(main_data_ + data_bytes_, bytes + header->payload_start(), payload_bytes);
    data_bytes_ += payload_bytes;
    frame = {};
    // A file cut from a longer one starts with frames whose data is partly in the lost part.
    if (first_byte < 0) return;
    std::memcpy(frame.side_info, side_info, side_info_bytes(stream_.format));
    frame.has_mid_side = header->has_mid_side, frame.has_intensity = header->has_intensity;
    frame.first_byte = first_byte, frame.end_byte = data_bytes_;
  }

  int64_t byte() const { return byte_; }

  // Frames that were taken before are no longer valid.
  void drop_old_data() {
    if (data_bytes_ <= kMaxReservoirBytes) return;
    std::memmove(main_data_, main_data_ + data_bytes_ - kMaxReservoirBytes, kMaxReservoirBytes);
    data_bytes_ = kMaxReservoirBytes;
  }

 private:
  int64_t frame_near(int64_t byte) {
    for (int64_t at = std::max<int64_t>(0, byte - kMaxStatedErrorBytes);
         at <= byte + kMaxStatedErrorBytes; ++at) {
      const std::optional<Header> header = blocks_.header_at(at, 0);
      if (!header || !(header->format == stream_.format)) continue;
      const double frame_bytes = double(blocks_.size()) / stream_.frames;
      if (header->size_bytes < frame_bytes + 2 && blocks_.header_at(at + header->size_bytes, 0))
        return at;
    }
    throw ClipError("its frames are not where its header says");
  }

  BlockReader& blocks_;
  const Stream& stream_;
  uint8_t* const main_data_;
  int64_t byte_ = 0;
  int data_bytes_ = 0;
};

class Mp3Reader final : public AudioReader {
 public:
  Mp3Reader(ByteSource bytes, int64_t first_frame_byte, int wanted_rate)
      : bytes_(std::move(bytes)),
        blocks_(bytes_),
        table_(
            bytes_, Stream::kTableKind, [&] { return scan_frames(blocks_, first_frame_byte); },
            [&] {
              std::optional<Scan> stated = stated_frames(blocks_, first_frame_byte);
              return stated && !stated->points.empty() ? stated : std::nullopt;
            }),
        stream_(Stream::from_facts(table_.facts())),
        subbands_(subbands_below(wanted_rate, sample_rate(stream_.format))) {
    if (bytes_.size() - first_frame_byte > BlockReader::kBlockBytes) blocks_.release();
  }

  AudioInfo info() const override {
    return {sample_rate(stream_.format), stream_.format.channels, stream_.samples};
  }
  StoredEncoding encoding() const override { return {"MP3", 0}; }
  bool follows_wanted_rate() const override { return subbands_ < kSubbands; }
  bool states_length() const override { return stream_.states_length; }

  void require_bytes(SampleSpan span) override {
    const auto [first_frame, end_frame] = frames_of(span);
    const std::optional<SeekPoint> beyond = table_.after(end_frame - 1);
    bytes_.require({table_.at_or_before(first_frame).byte - 2 * kMaxFrameBytes,
                    beyond ? beyond->byte + 2 * kMaxFrameBytes : bytes_.size()});
    std::vector<uint8_t> main_data(FrameCursor::kDataBytes);
    FrameCursor cursor(blocks_, stream_, main_data.data());
    cursor.seek(table_, first_frame, true);
    for (int64_t frame = first_frame; frame < end_frame; ++frame) {
      const SeekPoint point = table_.at_or_before(frame);
      if (table_.is_stated() && point.sample == frame &&
          std::abs(cursor.byte() - point.byte) > kMaxStatedErrorBytes) {
        bytes_.require({0, bytes_.size()});
      }
      Frame unused;
      cursor.take(unused);
      cursor.drop_old_data();
    }
  }

  void read(SampleSpan span, int channel, float* out) override {
    const Format format = stream_.format;
    check_channel(channel, format.channels);
    const Kernel& kernel = chosen_kernel();
    const int tile_samples = kernel.lanes * kGranuleSamples;
    const int tile_frames = kernel.lanes / frame_granules(format);
    const int outputs = channel == kAllChannels ? format.channels : 1;

    thread_local Scratch scratch;
    auto* const state = static_cast<uint8_t*>(scratch.reserve(
        kernel.state_bytes + 2 * tile_samples * sizeof(float) + FrameCursor::kDataBytes));
    float* const partial = reinterpret_cast<float*>(state + kernel.state_bytes);
    auto* const main_data = reinterpret_cast<uint8_t*>(partial + 2 * tile_samples);
    kernel.reset(state);

    const int64_t first = stream_.first_sample + span.first, end = first + span.count;
    const auto [first_frame, end_frame] = frames_of(span);
    const std::optional<SeekPoint> beyond = table_.after(end_frame - 1);
    blocks_.read_ahead_to(beyond ? beyond->byte : bytes_.size());
    FrameCursor cursor(blocks_, stream_, main_data);
    cursor.seek(table_, first_frame, bytes_.lacks_bytes());

    Frame frames[kMaxLanes];
    Tile tile{format, frames, main_data, kSubbands, channel, {}};
    for (int64_t frame = first_frame; frame < end_frame; frame += tile_frames) {
      cursor.drop_old_data();
      for (int i = 0; i < tile_frames; ++i) {
        if (frame + i < end_frame) {
          cursor.take(frames[i]);
        } else {
          frames[i] = {};
        }
      }
      const int64_t start = frame * frame_samples(format), stop = start + tile_samples;
      // Cutting a span off spreads its high frequencies over all others, so its ends keep them.
      const bool is_at_edge =
          start <= first || stop + (kWarmUpGranules + 1) * kGranuleSamples > end;
      tile.subbands = is_at_edge ? kSubbands : subbands_;
      const bool is_inside = start >= first && stop <= end;
      for (int c = 0; c < outputs; ++c) {
        tile.out[c] =
            is_inside ? out + c * span.count + (start - first) : partial + c * tile_samples;
      }
      if (const int bad = kernel.decode(tables(), tile, state); bad >= 0) fail_at(frame + bad);
      const int64_t from = std::max(start, first), count = std::min(stop, end) - from;
      for (int c = 0; !is_inside && c < outputs; ++c) {
        std::copy_n(tile.out[c] + (from - start), count, out + c * span.count + (from - first));
      }
    }
  }

 private:
  // The first that must be decoded, and the one after the last.
  std::pair<int64_t, int64_t> frames_of(SampleSpan span) const {
    const int64_t first = stream_.first_sample + span.first;
    const int64_t granule = std::max<int64_t>(0, first / kGranuleSamples - kWarmUpGranules);
    return {granule / frame_granules(stream_.format),
            (first + span.count - 1) / frame_samples(stream_.format) + 1};
  }

  [[noreturn]] void fail_at(int64_t frame) const {
    const double seconds = double(frame) * frame_samples(stream_.format) / info().sample_rate;
    throw ClipError("the file is damaged: its MP3 frame at " + seconds_text(seconds) +
                    " cannot be decoded; re-encode it to accept the gap");
  }

  ByteSource bytes_;
  BlockReader blocks_;
  SeekTable table_;
  Stream stream_;
  int subbands_;
};

}  // namespace
}  // namespace fastio::mp3

std::unique_ptr<fastio::AudioReader> fastio::open_mp3(ByteSource& bytes, int64_t start,
                                                      const AudioLimits& limits, int wanted_rate) {
  mp3::BlockReader blocks(bytes);
  const std::optional<int64_t> first_frame_byte = mp3::find_first_frame(blocks, start);
  if (!first_frame_byte) return nullptr;
  auto reader = std::make_unique<mp3::Mp3Reader>(std::move(bytes), *first_frame_byte, wanted_rate);
  check_format(reader->info().sample_rate, reader->info().channels, limits);
  return reader;
}
