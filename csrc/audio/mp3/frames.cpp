#include "audio/mp3/frames.h"

#include <cstring>

namespace fastio::mp3 {

std::optional<Header> parse_header(const uint8_t* bytes, int free_bytes) {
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
  const Header header{format, size + (bytes[2] >> 1 & 1), kHeaderBytes + checksum_bytes,
                      (extension & 2) != 0, (extension & 1) != 0};
  if (header.size_bytes < header.payload_start()) return std::nullopt;
  return header;
}

const uint8_t* BlockReader::load(int64_t position, int count) {
  // Tags and padding past the horizon are not worth a system call for every few bytes.
  constexpr int kLeastBytes = 4096;
  if (count > size() - position) return nullptr;
  const int64_t ahead = position + count <= horizon_ ? horizon_ - position : kLeastBytes;
  const int64_t wanted =
      std::min({std::max<int64_t>(ahead, count), kBlockBytes, size() - position});
  if (wanted > capacity_) {
    release();
    buffer_.reset(new uint8_t[wanted]);
    capacity_ = wanted;
  }
  begin_ = end_ = position;
  bytes_.read(position, wanted, buffer_.get());
  end_ += wanted;
  return buffer_.get();
}

bool BlockReader::has_text(int64_t position, const char* text) {
  const uint8_t* bytes = peek(position, std::strlen(text));
  return bytes && std::memcmp(bytes, text, std::strlen(text)) == 0;
}

int64_t BlockReader::skip_tags_and_padding(int64_t position) {
  constexpr int kId3v2HeaderBytes = 10, kHasFooter = 0x10, kId3v1Bytes = 128, kApeHeaderBytes = 32;
  for (const uint8_t* bytes; (bytes = peek(position, 1));) {
    if (*bytes == 0) {
      position += std::find_if(bytes, bytes + (end_ - position), [](int b) { return b; }) - bytes;
    } else if (has_text(position, "ID3") && (bytes = peek(position, kId3v2HeaderBytes))) {
      int64_t size = 0;
      for (int i = 6; i < kId3v2HeaderBytes; ++i) size = size << 7 | (bytes[i] & 0x7F);
      position += size + (bytes[5] & kHasFooter ? 2 : 1) * kId3v2HeaderBytes;
    } else if (has_text(position, "TAG")) {
      position += kId3v1Bytes;
    } else if (has_text(position, "APETAGEX") && (bytes = peek(position, kApeHeaderBytes))) {
      position += kApeHeaderBytes + load_unsigned(bytes + 12, 4, false);
    } else {
      break;
    }
  }
  return position;
}

}  // namespace fastio::mp3
