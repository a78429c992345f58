// Beyond what every target checks, a segment must equal that part of the whole, whatever the bits.
#include "audio/mp3/reader.h"
#include "exercise.h"

namespace {

using namespace fastio;

void compare_segment(AudioReader& reader, int channel) {
  const int64_t count = std::min<int64_t>(reader.info().samples, 1 << 15), first = count * 2 / 3;
  std::vector<float> whole(count), part(count - first);
  reader.read({0, count}, channel, whole.data());
  reader.read({first, count - first}, channel, part.data());
  if (!std::equal(part.begin(), part.end(), whole.begin() + first)) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  set_simd_level(size % 2 ? SimdLevel::kBaseline : best_simd_level());
  const int wanted_rate = size / 2 % 4 ? 0 : size * 97 % 48'000;
  try {
    ByteSource bytes({"", 0, int64_t(size), data});
    // A start past 0 stands for an ID3 tag, after which more junk is passed over.
    const int64_t start = size > 0 && data[0] == 'I';
    const auto reader = open_mp3(bytes, start, {3600, 64, 768'000}, wanted_rate);
    if (!reader) return 0;
    const AudioInfo info = reader->info();
    if (info.samples <= 0) std::abort();
    fuzz::read_span(*reader, 0, kAllChannels);
    fuzz::read_span(*reader, info.samples - 1, info.channels - 1);
    if (!reader->follows_wanted_rate()) compare_segment(*reader, int(size % 3) - 1);
  } catch (const ClipError&) {
  }
  return 0;
}
