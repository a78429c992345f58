// The frames of a Layer III stream, and the tags and padding that lie around them.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "audio/bytes.h"
#include "audio/mp3/kernels.h"

namespace fastio::mp3 {

constexpr int kHeaderBytes = 4;
constexpr int kMaxFrameBytes = 2881;  // free format, at 640 kb/s and 32 kHz

inline bool operator==(Format a, Format b) {
  return a.rate_index == b.rate_index && a.channels == b.channels;
}
inline int sample_rate(Format format) {
  constexpr int kRates[] = {44100, 48000, 32000};
  return kRates[format.rate_index % 3] >> format.rate_index / 3;
}
inline int frame_granules(Format format) { return format.rate_index < 3 ? 2 : 1; }
inline int frame_samples(Format format) { return frame_granules(format) * kGranuleSamples; }
inline int side_info_bytes(Format format) {
  return format.rate_index < 3 ? (format.channels == 1 ? 17 : 32) : (format.channels == 1 ? 9 : 17);
}

struct Header {
  Format format;
  int size_bytes;
  int side_info_start;
  bool has_mid_side, has_intensity;
  int kilobits;  // 0 in free format

  int payload_start() const { return side_info_start + side_info_bytes(format); }
};

// Free format states no bit rate: its frames have `free_bytes`, and then any padding byte.
inline std::optional<Header> parse_header(const uint8_t* bytes, int free_bytes) {
  static constexpr int kKilobits[2][15] = {
      {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
      {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}};
  constexpr int kMpeg1 = 3, kReserved = 1, kJointStereo = 1, kMono = 3;
  const int version = bytes[1] >> 3 & 3, bit_rate = bytes[2] >> 4, rate = bytes[2] >> 2 & 3;
  const bool is_layer3 = bytes[0] == 0xFF && (bytes[1] & 0xE6) == 0xE2;
  if (!is_layer3 || version == kReserved || bit_rate == 15 || rate == 3) return std::nullopt;

  const int mode = bytes[3] >> 6, extension = mode == kJointStereo ? bytes[3] >> 4 & 3 : 0;
  const Format format{3 * std::min(kMpeg1 - version, 2) + rate, mode == kMono ? 1 : 2};
  const int kilobits = kKilobits[version == kMpeg1][bit_rate];
  const int size =
      kilobits ? frame_samples(format) * 125 * kilobits / sample_rate(format) : free_bytes;
  const int checksum_bytes = bytes[1] & 1 ? 0 : 2;
  const Header header{format,
                      size + (bytes[2] >> 1 & 1),
                      kHeaderBytes + checksum_bytes,
                      (extension & 2) != 0,
                      (extension & 1) != 0,
                      kilobits};
  if (header.size_bytes < header.payload_start()) return std::nullopt;
  return header;
}

// Reads a source in large blocks. A clip that fits in one is read once, to count and to decode.
class BlockReader {
 public:
  static constexpr int64_t kBlockBytes = 2 << 20;

  explicit BlockReader(const ByteSource& bytes) : bytes_(bytes) {}

  int64_t size() const { return bytes_.size(); }
  // Nothing at or after `position` is read before it is asked for.
  void read_ahead_to(int64_t position) { horizon_ = position; }
  void release() { buffer_.reset(), begin_ = end_ = capacity_ = 0; }

  // `count` bytes, valid until the next call, or null if the source ends before them.
  const uint8_t* peek(int64_t position, int count) {
    if (position < begin_ || position + count > end_) return load(position, count);
    return buffer_.get() + (position - begin_);
  }
  bool has_text(int64_t position, const char* text);
  std::optional<Header> header_at(int64_t position, int free_bytes) {
    const uint8_t* bytes = peek(position, kHeaderBytes);
    return bytes ? parse_header(bytes, free_bytes) : std::nullopt;
  }
  // The position after any ID3 and APE tags and zeros.
  int64_t skip_tags_and_padding(int64_t position);

 private:
  const uint8_t* load(int64_t position, int count);

  const ByteSource& bytes_;
  std::unique_ptr<uint8_t[]> buffer_;
  int64_t begin_ = 0, end_ = 0, capacity_ = 0, horizon_ = 0;
};

}  // namespace fastio::mp3
