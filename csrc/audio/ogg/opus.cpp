#include "audio/ogg/opus.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "audio/celt/decoder.h"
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
constexpr int kMaxPacketMilliseconds = 120;

// Neither this nor the library is ever released, since a reader may still hold it.
std::atomic<const Libopus*> libopus;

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

bool has_libopus() { return libopus != nullptr; }

void OpusSpan::add(std::string_view packet) {
  if (packet.empty()) return;
  bytes_ += packet;
  packet_ends_.push_back(bytes_.size());
}

bool OpusSpan::decode_as_celt(int64_t skip, int64_t count, int channel, float* out,
                              int64_t out_stride) const {
  const int channels = head_.channels;
  const bool is_plain = head_.streams == 1 && head_.stereo_streams == channels - 1 &&
                        (channels == 1 || (channels == 2 && head_.mapping[1] == 1)) &&
                        head_.mapping[0] == 0;
  if (!is_plain) return false;
  std::vector<celt::CodedFrame> frames;
  for (size_t i = 0, start = 0; i < packet_ends_.size(); start = packet_ends_[i++]) {
    if (!celt::add_frames({&bytes_[start], packet_ends_[i] - start}, frames)) return false;
  }
  if (skip < 0 || celt::samples_of(frames, sample_rate_) < skip + count) return false;
  celt::decode(frames, {channels, sample_rate_, head_.gain}, skip, count, channel, out, out_stride);
  return true;
}

void OpusSpan::decode(int64_t skip, int64_t count, int channel, float* out,
                      int64_t out_stride) const {
  if (decode_as_celt(skip, count, channel, out, out_stride)) return;
  const Libopus* const library = libopus;
  if (!library) throw ClipError("libopus is no longer in use");
  const int channels = head_.channels;
  int error = 0;
  const std::unique_ptr<void, void (*)(void*)> decoder(
      library->create(sample_rate_, channels, head_.streams, head_.stereo_streams,
                      head_.mapping.data(), &error),
      library->destroy);
  if (error == kAllocationFailed) throw std::bad_alloc();
  if (!decoder) throw ClipError("the file is damaged: its Opus header is not valid");
  library->control(decoder.get(), kSetGainRequest, int32_t{head_.gain});

  const int most = sample_rate_ * kMaxPacketMilliseconds / 1000;
  std::vector<float> interleaved(most * channels);
  int64_t at = -skip;
  for (size_t i = 0, start = 0; i < packet_ends_.size() && at < count; start = packet_ends_[i++]) {
    const int32_t size = std::min<size_t>(packet_ends_[i] - start, INT32_MAX);
    const int samples =
        library->decode(decoder.get(), &bytes_[start], size, interleaved.data(), most, 0);
    if (samples <= 0) throw ClipError("the file is damaged: an Opus packet is not valid");
    const int64_t begin = std::max<int64_t>(at, 0), end = std::min(at + samples, count);
    if (begin < end) {
      pcm_kernels().select(&interleaved[(begin - at) * channels], end - begin, channels, channel,
                           out + begin, out_stride);
    }
    at += samples;
  }
  if (skip < 0 || at < count) throw ClipError("the file is damaged: Opus packets are missing");
}

}  // namespace fastio
