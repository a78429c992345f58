// The CELT decoder beside the system's libopus. An input is two bytes of settings and then packets,
// each after two bytes of length.
#include <dlfcn.h>

#include <string>

#include "audio/celt/decoder.h"
#include "exercise.h"

namespace {

using namespace fastio;

constexpr int kMaxPacketSamples = 5760, kFinalRangeRequest = 4031;
constexpr size_t kMaxFrames = 100;

template <typename Function>
Function* find(const char* name) {
  static void* const library = dlopen("libopus.so.0", RTLD_NOW);
  void* const function = library ? dlsym(library, name) : nullptr;
  if (!function) std::abort();
  return reinterpret_cast<Function*>(function);
}

const auto create = find<void*(int32_t, int, int*)>("opus_decoder_create");
const auto control = find<int(void*, int, ...)>("opus_decoder_ctl");
const auto decode = find<int(void*, const char*, int32_t, float*, int, int)>("opus_decode_float");
const auto destroy = find<void(void*)>("opus_decoder_destroy");

// Returns libopus's samples, interleaved. `frame_ends` has the frames up to each packet's end.
std::vector<float> check_ranges(const std::vector<std::vector<char>>& packets,
                                const std::vector<size_t>& frame_ends,
                                const std::vector<uint32_t>& ranges, const celt::Stream& stream) {
  int error;
  void* const decoder = create(stream.sample_rate, stream.channels, &error);
  std::vector<float> samples, part(kMaxPacketSamples * stream.channels);
  for (size_t i = 0; i < frame_ends.size(); ++i) {
    const int count =
        decode(decoder, packets[i].data(), packets[i].size(), part.data(), kMaxPacketSamples, 0);
    uint32_t range = 0;
    control(decoder, kFinalRangeRequest, &range);
    if (count <= 0 || range != ranges[frame_ends[i] - 1]) std::abort();
    samples.insert(samples.end(), part.begin(), part.begin() + count * stream.channels);
  }
  destroy(decoder);
  return samples;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  constexpr int kRates[] = {8000, 12000, 16000, 24000, 48000};
  const celt::Stream stream = {1 + data[0] % 2, kRates[data[0] / 2 % 5], 0};
  set_simd_level(data[0] / 10 % 2 ? SimdLevel::kBaseline : best_simd_level());
  // Each packet has memory of its own, so that a read past it is seen.
  std::vector<std::vector<char>> packets;
  std::vector<celt::CodedFrame> frames;
  std::vector<size_t> frame_ends;
  for (size_t at = 4, length; at < size && frames.size() < kMaxFrames; at += length + 2) {
    length = std::min<size_t>(data[at - 2] + 256 * (data[at - 1] % 16), size - at);
    const std::vector<char>& packet = packets.emplace_back(data + at, data + at + length);
    if (!celt::add_frames({packet.data(), length}, frames)) break;
    frame_ends.push_back(frames.size());
  }
  if (frame_ends.empty()) return 0;
  frames.resize(frame_ends.back());
  const std::vector<float> expected =
      check_ranges(packets, frame_ends, celt::final_ranges(frames), stream);

  const int64_t samples = celt::samples_of(frames, stream.sample_rate);
  if (samples * stream.channels != int64_t(expected.size())) std::abort();
  const int64_t skip = samples * data[1] / 256, count = samples - skip;
  std::vector<float> out(count * stream.channels, NAN);
  celt::decode(frames, stream, skip, count, kAllChannels, out.data(), count);
  double energy = 1e-12, error = 0;
  for (int64_t i = 0; i < samples * stream.channels; ++i) {
    const int64_t at = i / stream.channels - skip;
    energy += std::pow(expected[i], 2);
    if (at >= 0) error += std::pow(out[i % stream.channels * count + at] - expected[i], 2);
  }
  // Random frames can hold channels that nearly cancel, which magnifies rounding.
  if (!(error < 1e-6 * energy)) std::abort();
  return 0;
}
