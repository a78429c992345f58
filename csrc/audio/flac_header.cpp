#include "audio/flac_header.h"

#include <array>
#include <cstring>

#include "audio/bytes.h"

namespace fastio::flac {
namespace {

// Entry i is the checksum of byte i followed by `zero_bytes` zeros.
template <typename Crc>
constexpr std::array<Crc, 256> crc_table(Crc polynomial, int zero_bytes) {
  constexpr int kBits = 8 * sizeof(Crc);
  std::array<Crc, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    Crc crc = byte << (kBits - 8);
    for (int bit = 0; bit < 8 * (1 + zero_bytes); ++bit) {
      crc = crc << 1 ^ (crc >> (kBits - 1) ? polynomial : 0);
    }
    table[byte] = crc;
  }
  return table;
}

constexpr int kSliceBytes = 8;

constexpr auto kCrc8 = crc_table<uint8_t>(0x07, 0);
constexpr auto kCrc16 = [] {
  std::array<std::array<uint16_t, 256>, kSliceBytes> tables{};
  for (int i = 0; i < kSliceBytes; ++i) tables[i] = crc_table<uint16_t>(0x8005, i);
  return tables;
}();

uint16_t sliced_crc16(const uint8_t* bytes, int64_t count) {
  unsigned crc = 0;
  for (; count >= kSliceBytes; count -= kSliceBytes, bytes += kSliceBytes) {
    unsigned rest = 0;
    for (int i = 2; i < kSliceBytes; ++i) rest ^= kCrc16[kSliceBytes - 1 - i][bytes[i]];
    crc = rest ^ kCrc16[7][bytes[0] ^ crc >> 8] ^ kCrc16[6][bytes[1] ^ (crc & 0xFF)];
  }
  for (int i = 0; i < count; ++i) crc = (crc << 8 & 0xFFFF) ^ kCrc16[0][bytes[i] ^ crc >> 8];
  return crc;
}

// UTF-8's scheme, stretched to 36 bits. Negative if it is malformed.
int64_t read_coded_number(const uint8_t*& next) {
  const uint8_t lead = *next++;
  if (lead < 0x80) return lead;
  if (lead < 0xC0 || lead == 0xFF) return -1;
  const int length = __builtin_clz(~(uint32_t{lead} << 24));
  int64_t number = lead & 0x7F >> length;
  for (int i = 1; i < length; ++i, ++next) {
    if (*next >> 6 != 2) return -1;
    number = number << 6 | (*next & 0x3F);
  }
  return number;
}

int read_big_endian(const uint8_t*& next, int count) {
  next += count;
  return load_unsigned(next - count, count, true);
}

int read_block_size(int code, const uint8_t*& next) {
  if (code == 1) return 192;
  if (code <= 5) return 144 << code;
  return code <= 7 ? read_big_endian(next, code - 5) + 1 : 1 << code;
}

int read_sample_rate(int code, const uint8_t*& next) {
  static constexpr int kRates[] = {0,     88200, 176400, 192000, 8000,  16000,
                                   22050, 24000, 32000,  44100,  48000, 96000};
  if (code < 12) return kRates[code];
  if (code == 12) return read_big_endian(next, 1) * 1000;
  return read_big_endian(next, 2) * (code == 13 ? 1 : 10);
}

}  // namespace

std::optional<FrameHeader> parse_frame_header(const uint8_t* bytes) {
  static constexpr int kBits[] = {0, 8, 12, -1, 16, 20, 24, 32};
  if (bytes[0] != 0xFF || (bytes[1] & 0xFE) != 0xF8) return std::nullopt;
  const int size_code = bytes[2] >> 4, rate_code = bytes[2] & 15, channel_code = bytes[3] >> 4;
  if (size_code == 0 || rate_code == 15 || channel_code > 10 || bytes[3] & 1) return std::nullopt;

  FrameHeader header;
  header.bits = kBits[bytes[3] >> 1 & 7];
  header.channels = channel_code < 8 ? channel_code + 1 : 2;
  header.stereo = channel_code < 8 ? Stereo::kIndependent : Stereo(channel_code - 7);
  const uint8_t* next = bytes + 4;
  header.number = read_coded_number(next);
  header.samples = read_block_size(size_code, next);
  header.sample_rate = read_sample_rate(rate_code, next);
  header.size_bytes = next + 1 - bytes;
  uint8_t crc = 0;
  for (int i = 0; i < header.size_bytes; ++i) crc = kCrc8[crc ^ bytes[i]];
  if (crc != 0 || header.bits < 0 || header.number < 0) return std::nullopt;
  return header;
}

// The generator is P(x) = x^16 + x^15 + x^2 + 1. Over GF(2), P(x^128) = P(x)^128 is a multiple of
// it, and long division by that takes three XORs for each 128-bit word. Tables finish the rest.
uint16_t crc16(const uint8_t* bytes, int64_t count) {
  typedef uint64_t Word __attribute__((vector_size(16)));
  constexpr int kWords = 16, kBlockBytes = kWords * sizeof(Word);
  if (count < 2 * kBlockBytes) return sliced_crc16(bytes, count);

  // Zeros in front change no checksum, and make the length a whole number of blocks.
  uint8_t edge[kBlockBytes] = {};
  const int head_bytes = count % kBlockBytes;
  std::memcpy(edge + kBlockBytes - head_bytes, bytes, head_bytes);
  const auto word = [](const uint8_t* block, int i) {
    Word value;
    std::memcpy(&value, block + i * sizeof value, sizeof value);
    return value;
  };
  Word quotient[kWords] = {};
  const auto divide = [&](const uint8_t* block) {
#pragma GCC unroll 16
    for (int i = 0; i < kWords; ++i) {
      quotient[i] ^= word(block, i) ^ quotient[(i + 2) % kWords] ^ quotient[(i + 15) % kWords];
    }
  };
  divide(edge);
  const uint8_t* last = bytes + count - kBlockBytes;
  for (const uint8_t* block = bytes + head_bytes; block < last; block += kBlockBytes) divide(block);
  for (int i = 0; i < kWords; ++i) {
    Word remainder = word(last, i) ^ quotient[i];
    if (i + 2 < kWords) remainder ^= quotient[i + 2];
    if (i == 0) remainder ^= quotient[kWords - 1];
    std::memcpy(edge + i * sizeof remainder, &remainder, sizeof remainder);
  }
  return sliced_crc16(edge, kBlockBytes);
}

}  // namespace fastio::flac
