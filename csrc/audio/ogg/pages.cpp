#include "audio/ogg/pages.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "error.h"

namespace fastio::ogg {
namespace {

constexpr char kCapture[5] = "OggS";  // with the version, 0
constexpr int kFlagsAt = 5, kGranuleAt = 6, kSerialAt = 14, kSequenceAt = 18, kChecksumAt = 22;
constexpr int kHeaderBytes = 27, kMaxSegments = 255;
constexpr int kContinued = 1, kFirst = 2, kLast = 4;
constexpr int64_t kMaxReadBytes = 120 << 10;  // Below the size at which malloc maps fresh pages.

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kVerifiesChecksums = false;  // They would keep a fuzzer's changes from the rest.
#else
constexpr bool kVerifiesChecksums = true;
#endif

// Table k gives the remainder of a byte that k more bytes follow.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte << 24;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

uint32_t extend_crc(uint32_t crc, const uint8_t* bytes, size_t count) {
  for (; count >= 8; bytes += 8, count -= 8) {
    uint64_t word;
    std::memcpy(&word, bytes, sizeof word);
    word ^= __builtin_bswap32(crc);
    crc = 0;
    for (int i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][word >> 8 * i & 0xFF];
  }
  for (; count; ++bytes, --count) crc = crc << 8 ^ kCrcTables[0][crc >> 24 ^ *bytes];
  return crc;
}

uint32_t checksum_of(const uint8_t* page, size_t size) {
  constexpr uint8_t kZeros[4] = {};
  const uint32_t crc = extend_crc(extend_crc(0, page, kChecksumAt), kZeros, 4);
  return extend_crc(crc, page + kChecksumAt + 4, size - kChecksumAt - 4);
}

}  // namespace

const uint8_t* PageReader::peek(int64_t count) {
  if (count > bytes_.size() - position_) return nullptr;
  const int64_t held = std::max<int64_t>(0, buffer_byte_ + int64_t(buffer_.size()) - position_);
  if (held < count) {
    const int64_t ahead = std::min(expected_end_byte_ - position_, kMaxReadBytes);
    const int64_t size = std::max(count + kHeaderBytes + kMaxSegments, ahead);
    buffer_.erase(buffer_.begin(), buffer_.end() - held);
    const int64_t loaded =
        bytes_.read_ahead(position_, count, std::min(size, bytes_.size() - position_));
    buffer_.resize(loaded);
    buffer_byte_ = position_;
    bytes_.read(position_ + held, buffer_.size() - held, buffer_.data() + held);
  }
  return buffer_.data() + (position_ - buffer_byte_);
}

std::optional<Page> PageReader::next() {
  const uint8_t* start;
  while ((start = peek(sizeof kCapture)) && std::memcmp(start, kCapture, sizeof kCapture) != 0) {
    ++position_;
  }
  if (!start) return std::nullopt;
  const auto need = [&](int64_t count) {
    if ((start = peek(count))) return count;
    throw ClipError("the file is cut off: its last Ogg page is incomplete");
  };
  need(kHeaderBytes);
  const int segments = start[kHeaderBytes - 1];
  const int64_t body_at = need(kHeaderBytes + segments);
  const int64_t size = need(std::accumulate(start + kHeaderBytes, start + body_at, body_at));
  const auto number = [&](int at, int count) { return load_unsigned(start + at, count, false); };
  if (checksum_of(start, size) != number(kChecksumAt, 4) && kVerifiesChecksums) {
    throw ClipError("the file is damaged: the Ogg page at byte " + std::to_string(position_) +
                    " fails its checksum");
  }
  const int flags = start[kFlagsAt];
  position_ += size;
  return Page{position_ - size,
              int64_t(number(kGranuleAt, 8)),
              uint32_t(number(kSerialAt, 4)),
              uint32_t(number(kSequenceAt, 4)),
              bool(flags & kContinued),
              bool(flags & kFirst),
              bool(flags & kLast),
              segments,
              start + kHeaderBytes};
}

std::optional<Codec> identify_codec(const Page& first) {
  std::optional<Codec> codec;
  PacketJoiner().add(first, [&](Packet packet, int64_t page_byte) {
    if (page_byte >= 0) codec = Codec::identify(packet);
  });
  return codec;
}

void PageWriter::add(Packet packet, int64_t granule) {
  for (size_t done = 0; done <= packet.size(); done += 255) {
    if (lacing_.size() == kMaxSegments) end_page();
    const Packet segment = packet.substr(done, 255);
    lacing_ += char(segment.size());
    body_ += segment;
  }
  granule_ = granule;
}

void PageWriter::end_page(bool is_last) {
  char header[kHeaderBytes] = {};
  std::memcpy(header, kCapture, sizeof kCapture);
  header[kFlagsAt] = is_continued_ * kContinued | (sequence_ == 0) * kFirst | is_last * kLast;
  std::memcpy(header + kGranuleAt, &granule_, sizeof granule_);
  std::memcpy(header + kSequenceAt, &sequence_, sizeof sequence_);
  header[kHeaderBytes - 1] = char(lacing_.size());
  const size_t start = stream_.size();
  stream_.append(header, kHeaderBytes).append(lacing_).append(body_);
  const uint32_t checksum =
      checksum_of(reinterpret_cast<const uint8_t*>(&stream_[start]), stream_.size() - start);
  std::memcpy(&stream_[start + kChecksumAt], &checksum, sizeof checksum);
  is_continued_ = !lacing_.empty() && lacing_.back() == char(255);
  ++sequence_;
  granule_ = -1;
  lacing_.clear();
  body_.clear();
}

std::string PageWriter::finish() {
  end_page(true);
  return std::move(stream_);
}

}  // namespace fastio::ogg
