// The framing of a FLAC stream (RFC 9639, section 9): frame headers and checksums.
#pragma once

#include <cstdint>
#include <optional>

namespace fastio::flac {

constexpr int kMaxChannels = 8;
constexpr int kMaxHeaderBytes = 16;

enum class Stereo { kIndependent, kLeftSide, kSideRight, kMidSide };

struct FrameHeader {
  int64_t number;  // counts frames or samples, depending on the stream
  int samples;
  int sample_rate;  // 0: the stream's
  int bits;         // 0: the stream's
  int channels;
  Stereo stereo;
  int size_bytes;  // of the header
};

// May read kMaxHeaderBytes. Empty unless they start with a valid header.
std::optional<FrameHeader> parse_frame_header(const uint8_t* bytes);

// Zero for an intact frame, taken with its checksum.
uint16_t crc16(const uint8_t* bytes, int64_t count);

}  // namespace fastio::flac
