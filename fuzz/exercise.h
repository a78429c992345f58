// What the libFuzzer targets do with each input.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "audio/reader.h"
#include "error.h"
#include "simd_level.h"

namespace fastio::fuzz {

// A read must either throw ClipError or fill its whole span with finite samples.
inline void read_span(AudioReader& reader, int64_t first, int channel) {
  constexpr int64_t kMaxValues = 1 << 17;
  const AudioInfo info = reader.info();
  const int64_t count = std::min(info.samples - first, kMaxValues / info.channels);
  std::vector<float> out(count * (channel == kAllChannels ? info.channels : 1), NAN);
  try {
    reader.read({first, count}, channel, out.data());
  } catch (const ClipError&) {
    return;
  }
  if (!std::all_of(out.begin(), out.end(), [](float x) { return std::isfinite(x); })) std::abort();
}

// Returns what LLVMFuzzerTestOneInput should. `magic` at `position` keeps a target to its format.
inline int exercise(const uint8_t* data, size_t size, const char* magic, size_t position) {
  if (size < position + 4 || std::memcmp(data + position, magic, 4) != 0) return 0;
  set_simd_level(size % 2 ? SimdLevel::kBaseline : best_simd_level());
  // A new thread has new buffers. Ones grown by earlier inputs would hide overruns.
  std::thread([&] {
    try {
      const auto reader = open_audio({"", 0, int64_t(size), data}, {3600, 64, 768'000});
      if (!reader) return;
      const AudioInfo info = reader->info();
      if (info.samples <= 0) std::abort();
      read_span(*reader, 0, kAllChannels);
      read_span(*reader, info.samples / 2, kChannelMean);
      read_span(*reader, info.samples - 1, info.channels - 1);
    } catch (const ClipError&) {
    }
  }).join();
  return 0;
}

}  // namespace fastio::fuzz
