#include "audio/mp3/frames.h"

#include <cstring>

namespace fastio::mp3 {

const uint8_t* BlockReader::load(int64_t position, int count) {
  // Tags and padding past the horizon are not worth a system call for every few bytes.
  constexpr int kLeastBytes = 4096;
  if (count > size() - position) return nullptr;
  const int64_t ahead = position + count <= horizon_ ? horizon_ - position : kLeastBytes;
  const int64_t wanted = bytes_.read_ahead(
      position, count, std::min({std::max<int64_t>(ahead, count), kBlockBytes, size() - position}));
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
  constexpr int kId3v1Bytes = 128, kApeHeaderBytes = 32;
  for (const uint8_t* bytes; (bytes = peek(position, 1));) {
    if (*bytes == 0) {
      position += std::find_if(bytes, bytes + (end_ - position), [](int b) { return b; }) - bytes;
    } else if (has_text(position, "ID3") && (bytes = peek(position, kId3HeaderBytes))) {
      position += id3_tag_bytes(bytes);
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
