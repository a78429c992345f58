// The CELT decoder on random frames, for the sanitizers. Any bits make a valid frame.
#include <algorithm>
#include <cmath>
#include <random>
#include <string>

#include "audio/celt/decoder.h"
#include "audio/reader.h"
#include "check.h"
#include "simd_level.h"

using namespace fastio;

namespace {

constexpr int kPackets = 400;
// Of the final ranges that libopus has for these packets, and of its 16 kHz mono samples.
constexpr uint32_t kRangeSum = 1441122908;
constexpr double kEnergy = 1.1957481e+11;

std::vector<std::string> random_packets() {
  std::mt19937 random;
  std::vector<std::string> packets;
  for (int i = 0; i < kPackets; ++i) {
    std::string& packet = packets.emplace_back(3 + random() % (i % 4 ? 160 : 1274), 0);
    for (char& byte : packet) byte = random();
    packet[0] = (packet[0] | 0x80) & ~3;
  }
  return packets;
}

// The mean of the last half, against the channels of the whole. Returns the whole mean's energy.
double check_mixed_segment(const std::vector<celt::CodedFrame>& frames,
                           const celt::Stream& stream) {
  const int64_t samples = celt::samples_of(frames, stream.sample_rate), skip = samples / 2;
  std::vector<float> whole(stream.channels * samples), mean(samples - skip);
  celt::decode(frames, stream, 0, samples, kAllChannels, whole.data(), samples);
  celt::decode(frames, stream, skip, mean.size(), kChannelMean, mean.data(), 0);
  const float* const last = &whole[(stream.channels - 1) * samples];
  double energy = 0, error = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const float expected = (whole[i] + last[i]) / 2;
    energy += std::pow(expected, 2);
    if (i >= skip) error += std::pow(mean[i - skip] - expected, 2);
  }
  CHECK(error < 1e-11 * energy);
  return energy;
}

}  // namespace

int main() {
  const std::vector<std::string> packets = random_packets();
  std::vector<celt::CodedFrame> frames;
  for (const std::string& packet : packets) CHECK(celt::add_frames(packet, frames));
  for (const SimdLevel level : {SimdLevel::kBaseline, best_simd_level()}) {
    set_simd_level(level);
    uint32_t sum = 0;
    for (const uint32_t range : celt::final_ranges(frames)) sum += range;
    CHECK(sum == kRangeSum);
    CHECK(std::abs(check_mixed_segment(frames, {1, 16000, 0}) / kEnergy - 1) < 1e-5);
    for (const int rate : {8000, 12000, 16000, 24000, 48000}) {
      check_mixed_segment(frames, {2, rate, 0});
    }
  }
  std::puts("celt_test passed");
}
