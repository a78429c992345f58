#include "audio/ogg/opus.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "audio/ogg/file.h"
#include "audio/pcm.h"
#include "error.h"

namespace fastio {
namespace {

// The few calls of opus_multistream.h that are needed. They have not changed since version 1.0.
struct Libopus {
  void* (*create)(int32_t rate, int channels, int streams, int stereo_streams, const char* mapping,
                  int* error);
  int (*control)(void* decoder, int request, ...);
  int (*decode)(void* decoder, const char* packet, int32_t bytes, float* out, int samples,
                int use_fec);
  void (*destroy)(void* decoder);
  const char* (*version)();
};

constexpr int kSetGainRequest = 4034, kAllocationFailed = -7;

// Neither this nor the library is ever released, since a reader may still hold it.
std::atomic<const Libopus*> libopus;

class OpusReader final : public AudioReader {
 public:
  OpusReader(const Libopus& library, ByteSource bytes, int64_t start, const AudioLimits& limits,
             int wanted_rate)
      : library_(library), file_(std::move(bytes), start, limits, wanted_rate) {}

  AudioInfo info() const override { return file_.info(); }
  bool follows_wanted_rate() const override { return file_.follows_wanted_rate(); }
  bool states_length() const override { return file_.has_end_mark(); }

  void read(SampleSpan span, int channel, float* out) override {
    check_channel(channel, info().channels);
    int64_t done = 0;
    for (const ogg::Piece& piece : file_.pieces(span)) {
      decode(piece, channel, out + done, span.count);
      done += piece.count;
    }
    check_finite(out, span.count * (channel == kAllChannels ? info().channels : 1));
  }

 private:
  void decode(const ogg::Piece& piece, int channel, float* out, int64_t out_stride) const {
    const ogg::Codec codec = ogg::codec_of(file_.read_headers(*piece.link));
    const int channels = codec.channels;
    int error = 0;
    const std::unique_ptr<void, void (*)(void*)> decoder(
        library_.create(info().sample_rate, channels, codec.streams, codec.stereo_streams,
                        codec.mapping.data(), &error),
        library_.destroy);
    if (error == kAllocationFailed) throw std::bad_alloc();
    if (!decoder) throw ClipError("the file is damaged: its Opus header is not valid");
    library_.control(decoder.get(), kSetGainRequest, int32_t{codec.gain});

    std::vector<float> interleaved;
    file_.read_packets(piece, codec, [&](ogg::Packet packet, int64_t first, int count) {
      const int64_t at = first - piece.first;
      const int64_t begin = std::max<int64_t>(at, 0), end = std::min(at + count, piece.count);
      const bool is_direct = channels == 1 && end - begin == count;
      if (!is_direct) interleaved.resize(count * channels);
      float* const target = is_direct ? out + at : interleaved.data();
      const int32_t size = std::min<size_t>(packet.size(), INT32_MAX);
      if (library_.decode(decoder.get(), packet.data(), size, target, count, 0) != count) {
        throw ClipError("the file is damaged: an Opus packet is not valid");
      }
      if (is_direct || begin >= end) return;
      pcm_kernels().select(target + (begin - at) * channels, end - begin, channels, channel,
                           out + begin, out_stride);
    });
  }

  const Libopus& library_;
  ogg::OggFile file_;
};

}  // namespace

std::string use_libopus(const std::string& path) {
  void* const handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(handle, name));
    return function != nullptr;
  };
  Libopus found;
  const bool is_whole = handle && find(found.create, "opus_multistream_decoder_create") &&
                        find(found.control, "opus_multistream_decoder_ctl") &&
                        find(found.decode, "opus_multistream_decode_float") &&
                        find(found.destroy, "opus_multistream_decoder_destroy") &&
                        find(found.version, "opus_get_version_string");
  libopus = is_whole ? new Libopus(found) : nullptr;
  return is_whole ? found.version() : "";
}

std::unique_ptr<AudioReader> open_opus(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                       const AudioLimits& limits, int wanted_rate) {
  const Libopus* const library = libopus;
  if (!library || ogg::find_codec(bytes, window, start) != ogg::CodecKind::kOpus) return nullptr;
  auto reader =
      std::make_unique<OpusReader>(*library, std::move(bytes), start, limits, wanted_rate);
  if (reader->info().samples == 0) throw ClipError("it changed while it was being read");
  return reader;
}

}  // namespace fastio
