// Uncompressed samples that lie in one piece, behind any header.
#pragma once

#include <optional>

#include "audio/bytes.h"
#include "audio/pcm.h"

namespace fastio {

struct PcmLayout {
  int64_t sample_rate;
  int channels;
  PcmEncoding encoding;
  int64_t start_byte;
  int64_t size_bytes;  // within the file
  bool states_length;
};

// The reader takes `bytes`.
std::unique_ptr<AudioReader> open_pcm(ByteSource& bytes, const PcmLayout& layout,
                                      const AudioLimits& limits);

// Each is none if the bytes at `start` are of another format, or hold a compressed codec.
std::optional<PcmLayout> parse_aiff(const ByteSource& bytes, HeaderWindow& window, int64_t start);
std::optional<PcmLayout> parse_au(const ByteSource& bytes, HeaderWindow& window, int64_t start);
std::optional<PcmLayout> parse_sphere(const ByteSource& bytes, HeaderWindow& window, int64_t start);

// Telephone audio without a header, which only a name that ends like ".ulaw" or ".alaw" tells.
std::optional<PcmLayout> parse_g711(const ByteSource& bytes, HeaderWindow& window,
                                    const std::string& name);

[[noreturn]] void fail_short_of(uint64_t promised_bytes, uint64_t found_bytes);

}  // namespace fastio
