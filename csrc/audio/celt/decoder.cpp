#include "audio/celt/decoder.h"

#include <cmath>

#include "audio/reader.h"
#include "scratch.h"
#include "simd_level.h"

namespace fastio::celt {
namespace {

constexpr int kMaxPacketSamples = 5760;

const Kernel& chosen_kernel() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2Kernel;
#endif
  return kBaselineKernel;
}

void run(const Job& job) {
  thread_local Scratch scratch;
  const Kernel& kernel = chosen_kernel();
  kernel.decode(tables(), job, scratch.reserve(kernel.memory_bytes));
}

// What is left of a packet. Taking more than that leaves a negative size.
struct Unread {
  const uint8_t* data;
  int64_t size;

  int take_byte() { return --size >= 0 ? *data++ : 0; }
  int take_length() {
    const int first = take_byte();
    return first < 252 ? first : first + 4 * take_byte();
  }
};

}  // namespace

// RFC 6716, section 3.2.
bool add_frames(std::string_view packet, std::vector<CodedFrame>& frames) {
  Unread unread{reinterpret_cast<const uint8_t*>(packet.data()), int64_t(packet.size())};
  const int first = unread.take_byte(), scale = first >> 3 & 3, code = first & 3;
  if (first < 0x80) return false;
  int count = code == 0 ? 1 : 2;
  bool has_lengths = code == 2;
  if (code == 3) {
    const int second = unread.take_byte();
    count = second & 63, has_lengths = second & 0x80;
    for (bool has_padding = second & 0x40; has_padding;) {
      const int padding = unread.take_byte();
      has_padding = padding == 255;
      unread.size -= padding - has_padding;
    }
  }
  if (count == 0 || count * (kShortSamples << scale) > kMaxPacketSamples) return false;

  int64_t sizes[kMaxPacketSamples / kShortSamples];
  for (int i = 0; i < count - 1; ++i)
    sizes[i] = has_lengths ? unread.take_length() : unread.size / count;
  if (!has_lengths && unread.size % count) return false;
  for (int i = 0; i < count; ++i) {
    const int64_t size = i < count - 1 ? sizes[i] : unread.size;
    if (size < 2 || size > kMaxFrameBytes || size > unread.size) return false;
    frames.push_back({unread.data, uint16_t(size), uint8_t(scale), uint8_t(first & 4 ? 2 : 1),
                      uint8_t(kBandsOfBandwidth[first >> 5 & 3])});
    unread.data += size, unread.size -= size;
  }
  return true;
}

int64_t samples_of(const std::vector<CodedFrame>& frames, int sample_rate) {
  int64_t samples = 0;
  for (const CodedFrame& frame : frames) samples += kShortSamples << frame.scale;
  return samples / (kClockRate / sample_rate);
}

void decode(const std::vector<CodedFrame>& frames, const Stream& stream, int64_t skip,
            int64_t count, int channel, float* out, int64_t out_stride) {
  Job job = {frames.data(), int64_t(frames.size()), kClockRate / stream.sample_rate, skip, count};
  const float gain = std::pow(10.0, stream.gain / (20.0 * 256)) / 32768;
  job.outputs = channel == kAllChannels ? stream.channels : 1;
  for (int output = 0; output < job.outputs; ++output) {
    job.out[output] = out + output * out_stride;
    if (stream.channels == 1 || channel == kChannelMean) {
      job.mix[output][0] = job.mix[output][1] = gain / 2;
    } else {
      job.mix[output][channel == kAllChannels ? output : channel] = gain;
    }
  }
  job.may_invert = stream.channels == 2;
  run(job);
}

std::vector<uint32_t> final_ranges(const std::vector<CodedFrame>& frames) {
  std::vector<uint32_t> ranges(frames.size());
  Job job = {frames.data(), int64_t(frames.size()), 1, samples_of(frames, kClockRate)};
  job.final_ranges = ranges.data();
  if (!frames.empty()) run(job);
  return ranges;
}

}  // namespace fastio::celt
