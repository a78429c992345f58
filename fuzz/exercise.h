// What the libFuzzer targets do with each input.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <vector>

#include "audio/ffmpeg/library.h"
#include "audio/ogg/opus.h"
#include "audio/reader.h"
#include "error.h"
#include "simd_level.h"

namespace fastio::fuzz {

// The system's libopus, and the FFmpeg that the Makefile has found. Without them, a target would
// pass over its format in silence.
inline void require_libraries() {
  static const bool has_both = [] {
    const char* const path = std::getenv("FASTIO_TEST_FFMPEG");
    if (path) ffmpeg::set_candidates({path});
    return ffmpeg::library() && !use_libopus("libopus.so.0").empty();
  }();
  if (!has_both) std::abort();
}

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

inline bool has_text(const uint8_t* data, size_t size, std::string_view text, size_t position) {
  return size >= position + text.size() && !std::memcmp(data + position, text.data(), text.size());
}

// Returns what LLVMFuzzerTestOneInput should. `magic` at `position` keeps a target to its format.
inline int exercise(const uint8_t* data, size_t size, const char* magic, size_t position) {
  if (!has_text(data, size, magic, position)) return 0;
  set_simd_level(size % 2 ? SimdLevel::kBaseline : best_simd_level());
  // A new thread has new buffers. Ones grown by earlier inputs would hide overruns.
  std::thread([&] {
    try {
      const int wanted_rate = size % 5 * 4000;
      const auto reader =
          open_audio({"", 0, int64_t(size), data}, {3600, 64, 768'000}, wanted_rate);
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
