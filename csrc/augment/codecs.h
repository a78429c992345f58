// Round trips through lossy codecs. Each works in place, and keeps the length and the timing.
#pragma once

#include <cstdint>
#include <vector>

namespace fastio {

enum class CodecName { kMuLaw, kALaw, kOpus, kMp3, kGsm };

struct CodecSettings {
  CodecName name;
  int sample_rate;  // one that the codec has
  // Opus: bits per second. MP3: libsndfile's compression level, from 0 to 1.
  double strength;
  // The addresses of the library's functions, as fastio/augment/codecs.py lists them.
  std::vector<uintptr_t> functions;
};

// Throws ClipError if the library fails.
void round_trip(const CodecSettings& codec, float* samples, int64_t count);

}  // namespace fastio
