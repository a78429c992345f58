#include "cache/checksum.h"

#include <cstring>

#include "simd_level.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define FASTIO_CRC_TARGET __attribute__((target("sse4.2,crc32")))
#elif defined(__ARM_FEATURE_CRC32)
#define FASTIO_CRC_TARGET
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#ifdef __clang__
#define FASTIO_CRC_TARGET __attribute__((target("crc")))
#else
#define FASTIO_CRC_TARGET __attribute__((target("+crc")))
#endif
#endif

namespace fastio {
namespace {

constexpr uint32_t kPolynomial = 0x82F63B78;
constexpr size_t kLaneBytes = 2048;

struct Tables {
  Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? kPolynomial : 0);
      slices[0][byte] = crc;
    }
    for (int slice = 1; slice < 8; ++slice) {
      for (int byte = 0; byte < 256; ++byte) slices[slice][byte] = step(slices[slice - 1][byte], 0);
    }
    // The map is linear, so 32 single bits give all of it.
    for (int bit = 0; bit < 32; ++bit) {
      uint32_t crc = 1u << bit;
      for (size_t zero = 0; zero < kLaneBytes; ++zero) crc = step(crc, 0);
      for (int byte = 0; byte < 256; ++byte) {
        if (byte >> bit % 8 & 1) lane_shifts[bit / 8][byte] ^= crc;
      }
    }
  }

  uint32_t step(uint32_t crc, uint8_t byte) const {
    return crc >> 8 ^ slices[0][(crc ^ byte) & 255];
  }

  // The state after a lane of zeros.
  uint32_t skip_lane(uint32_t crc) const {
    return lane_shifts[0][crc & 255] ^ lane_shifts[1][crc >> 8 & 255] ^
           lane_shifts[2][crc >> 16 & 255] ^ lane_shifts[3][crc >> 24];
  }

  uint32_t slices[8][256];
  uint32_t lane_shifts[4][256] = {};
};

const Tables tables;

uint64_t load_word(const uint8_t* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

uint32_t update_portably(uint32_t crc, const uint8_t* data, size_t bytes) {
  for (; bytes >= 8; data += 8, bytes -= 8) {
    const uint64_t word = load_word(data) ^ crc;
    crc = 0;
    for (int byte = 0; byte < 8; ++byte) crc ^= tables.slices[7 - byte][word >> 8 * byte & 255];
  }
  for (; bytes; --bytes) crc = tables.step(crc, *data++);
  return crc;
}

#ifdef FASTIO_CRC_TARGET

bool has_instruction() {
#if defined(__x86_64__)
  return simd_level() != SimdLevel::kBaseline;
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#endif
}

FASTIO_CRC_TARGET inline uint64_t add_word(uint64_t crc, const uint8_t* bytes) {
#if defined(__x86_64__)
  return _mm_crc32_u64(crc, load_word(bytes));
#else
  asm("crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(load_word(bytes)));
  return crc;
#endif
}

// The instruction takes three cycles and can start on every one, so three lanes run at once.
FASTIO_CRC_TARGET uint32_t update_in_hardware(uint32_t crc, const uint8_t* data, size_t bytes) {
  for (; bytes >= 3 * kLaneBytes; data += 3 * kLaneBytes, bytes -= 3 * kLaneBytes) {
    uint64_t first = crc, second = 0, third = 0;
#pragma GCC unroll 4
    for (size_t at = 0; at < kLaneBytes; at += 8) {
      first = add_word(first, data + at);
      second = add_word(second, data + kLaneBytes + at);
      third = add_word(third, data + 2 * kLaneBytes + at);
    }
    crc = tables.skip_lane(tables.skip_lane(first) ^ second) ^ third;
  }
  for (; bytes >= 8; data += 8, bytes -= 8) crc = add_word(crc, data);
  return update_portably(crc, data, bytes);
}

#endif

}  // namespace

uint32_t crc32c(const void* data, size_t bytes, uint32_t previous) {
  const auto* start = static_cast<const uint8_t*>(data);
#ifdef FASTIO_CRC_TARGET
  if (has_instruction()) return ~update_in_hardware(~previous, start, bytes);
#endif
  return ~update_portably(~previous, start, bytes);
}

}  // namespace fastio
