#include "audio/ogg/codec.h"

#include <algorithm>

#include "error.h"

namespace fastio::ogg {
namespace {

constexpr int kMaxOpusPacketSamples = 5760;

[[noreturn]] void fail_header(const char* codec) {
  throw ClipError(std::string("the file is damaged: its ") + codec + " header is not valid");
}

int64_t number(Packet packet, int at, int count) {
  return load_unsigned(reinterpret_cast<const uint8_t*>(packet.data()) + at, count, false);
}

// Vorbis packs its fields from the lowest bit of each byte.
uint64_t bits(Packet packet, int64_t at, int count) {
  uint64_t value = 0;
  for (int64_t i = at + count - 1; i >= at; --i) value = value << 1 | (packet[i / 8] >> i % 8 & 1);
  return value;
}

// The first byte gives a frame's length and the number of frames (RFC 6716, section 3.1).
int opus_samples(Packet packet) {
  const int configuration = uint8_t(packet[0]) >> 3, code = packet[0] & 3;
  const int frame_samples = configuration >= 16      ? 120 << configuration % 4
                            : configuration >= 12    ? 480 << configuration % 2
                            : configuration % 4 == 3 ? 2880
                                                     : 480 << configuration % 4;
  const int frames = code == 0 ? 1 : code < 3 ? 2 : packet.size() > 1 ? packet[1] & 63 : 0;
  if (frames == 0 || frames * frame_samples > kMaxOpusPacketSamples) {
    throw ClipError("the file is damaged: an Opus packet is not valid");
  }
  return frames * frame_samples;
}

}  // namespace

std::optional<Codec> Codec::identify(Packet first) {
  Codec codec;
  if (first.substr(0, 8) == "OpusHead") {
    if (first.size() < 19 || number(first, 8, 1) > 15) fail_header("Opus");
    codec.kind = CodecKind::kOpus;
    codec.header_packets = 2;
    codec.channels = number(first, 9, 1);
    codec.pre_skip = number(first, 10, 2);
    const int64_t input_rate = number(first, 12, 4);  // 0 if unknown
    codec.sample_rate = kOpusClockRate;
    if (input_rate > 0 && input_rate < kOpusClockRate) {
      codec.sample_rate =
          *std::lower_bound(std::begin(kOpusRates), std::end(kOpusRates), input_rate);
    }
    codec.gain = int16_t(number(first, 16, 2));
    const int family = number(first, 18, 1);
    if (family > 2 && family < 255) return std::nullopt;  // These need more than a mapping.
    if (family == 0) {
      if (codec.channels > 2) fail_header("Opus");
      codec.stereo_streams = codec.channels - 1;
      codec.mapping = {0, 1};
    } else {
      if (first.size() < size_t(21 + codec.channels)) fail_header("Opus");
      codec.streams = number(first, 19, 1);
      codec.stereo_streams = number(first, 20, 1);
      codec.mapping = first.substr(21, codec.channels);
    }
    return codec;
  }
  if (first.substr(0, 7) != "\1vorbis") return std::nullopt;
  if (first.size() < 30) fail_header("Vorbis");
  codec.kind = CodecKind::kVorbis;
  codec.header_packets = 3;
  codec.channels = number(first, 11, 1);
  codec.sample_rate = number(first, 12, 4);
  for (int is_long = 0; is_long < 2; ++is_long) {
    const int exponent = bits(first, 28 * 8 + 4 * is_long, 4);
    if (exponent < 6 || exponent > 13) fail_header("Vorbis");
    codec.block_samples_[is_long] = 1 << exponent;
  }
  return codec;
}

std::optional<Codec> Codec::identify(const Page& first) {
  std::optional<Codec> codec;
  PacketJoiner().add(first, [&](Packet packet, int64_t page_byte) {
    if (page_byte >= 0) codec = identify(packet);
  });
  return codec;
}

// The header ends with a count of modes, the modes and a set bit. Reading it from that end spares
// parsing the codebooks. A mode is its block flag, 32 zero bits and a mapping's number below 64.
void Codec::read_setup(Packet setup) {
  constexpr int kModeBits = 41, kCountBits = 6;
  int64_t at = int64_t(setup.size()) * 8 - 1;
  while (at >= 0 && !bits(setup, at, 1)) --at;
  uint64_t long_modes = 0;
  for (int modes = 1; modes <= 64 && (at -= kModeBits) >= kCountBits; ++modes) {
    if (bits(setup, at + 1, 32) != 0 || bits(setup, at + 33, 8) >= 64) break;
    long_modes = long_modes << 1 | bits(setup, at, 1);
    if (bits(setup, at - kCountBits, kCountBits) + 1 == uint64_t(modes)) {
      modes_ = modes;
      long_modes_ = long_modes;
    }
  }
  if (modes_ == 0 || setup.substr(0, 7) != "\5vorbis") fail_header("Vorbis");
}

int Codec::samples_of(Packet packet) {
  if (packet.empty()) return -1;
  if (kind == CodecKind::kOpus) return opus_samples(packet);
  if (packet[0] & 1) return -1;
  int mode_bits = 0;
  while (1 << mode_bits < modes_) ++mode_bits;
  const int mode = bits(packet, 1, mode_bits);
  if (mode >= modes_) throw ClipError("the file is damaged: a Vorbis packet is not valid");
  const int previous = previous_block_samples_;
  previous_block_samples_ = block_samples_[long_modes_ >> mode & 1];
  // From the middle of one block to the middle of the next, which overlaps it by half.
  return previous ? (previous + previous_block_samples_) / 4 : 0;
}

}  // namespace fastio::ogg
