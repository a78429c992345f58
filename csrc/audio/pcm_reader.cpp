#include "audio/pcm_reader.h"

#include <algorithm>
#include <vector>

#include "error.h"

namespace fastio {
namespace {

// Few system calls a clip, and still in the L2 cache when it is converted.
constexpr int64_t kReadBytes = 128 << 10;
constexpr int64_t kTileFloats = 4096;

class PcmReader final : public AudioReader {
 public:
  PcmReader(ByteSource bytes, AudioInfo info, PcmEncoding encoding, int64_t data_start,
            bool states_length)
      : bytes_(std::move(bytes)),
        info_(info),
        encoding_(encoding),
        data_start_(data_start),
        states_length_(states_length) {}

  AudioInfo info() const override { return info_; }
  bool states_length() const override { return states_length_; }

  StoredEncoding encoding() const override {
    constexpr const char* kByType[] = {"PCM_U", "PCM_S", "PCM_F", "ALAW", "ULAW"};
    return {kByType[static_cast<int>(encoding_.type)], 8 * encoding_.bytes};
  }

  void require_bytes(SampleSpan span) override {
    const int64_t stride = int64_t{encoding_.bytes} * info_.channels;
    const int64_t start = data_start_ + span.first * stride;
    bytes_.require({start, start + span.count * stride});
  }

  void read(SampleSpan span, int channel, float* out) override {
    check_channel(channel, info_.channels);
    const int64_t stride = int64_t{encoding_.bytes} * info_.channels;
    const int64_t samples_per_read = std::max<int64_t>(1, kReadBytes / stride);
    thread_local std::vector<uint8_t> stored;
    stored.resize(std::max(kReadBytes, stride));
    for (int64_t done = 0; done < span.count; done += samples_per_read) {
      const int64_t samples = std::min(samples_per_read, span.count - done);
      bytes_.read(data_start_ + (span.first + done) * stride, samples * stride, stored.data());
      convert(stored.data(), samples, channel, out + done, span.count);
    }
    if (encoding_.type == PcmType::kFloat) {
      check_finite(out, span.count * (channel == kAllChannels ? info_.channels : 1));
    }
  }

 private:
  void convert(const uint8_t* in, int64_t samples, int channel, float* out, int64_t out_stride) {
    const PcmKernels& kernels = pcm_kernels();
    const int64_t channels = info_.channels;
    if (channels == 1) return kernels.convert(encoding_, in, samples, out);
    thread_local std::vector<float> tile;
    tile.resize(std::max(kTileFloats, channels));
    const int64_t samples_per_tile = tile.size() / channels;
    for (int64_t done = 0; done < samples; done += samples_per_tile) {
      const int64_t count = std::min(samples_per_tile, samples - done);
      const uint8_t* first = in + done * channels * encoding_.bytes;
      kernels.convert(encoding_, first, count * channels, tile.data());
      kernels.select(tile.data(), count, channels, channel, out + done, out_stride);
    }
  }

  ByteSource bytes_;
  AudioInfo info_;
  PcmEncoding encoding_;
  int64_t data_start_;
  bool states_length_;
};

}  // namespace

std::unique_ptr<AudioReader> open_pcm(ByteSource& bytes, const PcmLayout& layout,
                                      const AudioLimits& limits) {
  check_format(layout.sample_rate, layout.channels, limits);
  const int64_t samples = layout.size_bytes / layout.encoding.bytes / layout.channels;
  if (samples == 0) throw ClipError("it holds no samples");
  const AudioInfo info{int(layout.sample_rate), layout.channels, samples};
  return std::make_unique<PcmReader>(std::move(bytes), info, layout.encoding, layout.start_byte,
                                     layout.states_length);
}

void fail_short_of(uint64_t promised_bytes, uint64_t found_bytes) {
  throw ClipError("the file is cut off: its header promises " + std::to_string(promised_bytes) +
                  " bytes of audio, but only " + std::to_string(found_bytes) + " follow");
}

}  // namespace fastio
