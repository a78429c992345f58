#include "audio/codec/codec.h"

#include <algorithm>

#include "audio/bytes.h"
#include "audio/flac_header.h"
#include "error.h"

namespace fastio {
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

int opus_coded_rate(Packet packet) {
  static constexpr int kKilohertz[16] = {8, 8, 12, 12, 16, 16, 24, 48,
                                         8, 8, 16, 16, 24, 24, 48, 48};
  return 1000 * kKilohertz[uint8_t(packet[0]) >> 4];
}

int flac_samples(Packet packet) {
  if (packet[0] != '\xFF') return -1;  // metadata
  uint8_t bytes[flac::kMaxHeaderBytes] = {};
  packet.copy(reinterpret_cast<char*>(bytes), sizeof bytes);
  if (const auto header = flac::parse_frame_header(bytes)) return header->samples;
  throw ClipError("the file is damaged: a FLAC frame is malformed");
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
    codec.mapping_family_ = family;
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
  if (first.substr(0, 5) == "\177FLAC" && first.size() >= 9) first.remove_prefix(9);  // in Ogg
  if (first.substr(0, 4) == "fLaC") {
    if (first.size() < 42) fail_header("FLAC");
    codec.kind = CodecKind::kFlac;
    // A whole stream's header, with STREAMINFO as its last block and no count of samples.
    codec.setup = std::string("fLaC\x80\0\0\x22", 8).append(first.substr(8, 34));
    codec.setup[21] &= 0xF0;
    codec.setup.replace(22, 4, 4, '\0');
    const uint64_t format = big_endian(first.substr(18, 3));
    codec.sample_rate = format >> 4;
    codec.channels = (format >> 1 & 7) + 1;
    return codec;
  }
  if (first.substr(0, 7) != "\1vorbis") return std::nullopt;
  if (first.size() < 30) fail_header("Vorbis");
  codec.kind = CodecKind::kVorbis;
  codec.header_packets = 3;
  codec.setup = first.substr(0, 30);
  codec.channels = number(first, 11, 1);
  codec.sample_rate = number(first, 12, 4);
  for (int is_long = 0; is_long < 2; ++is_long) {
    const int exponent = bits(first, 28 * 8 + 4 * is_long, 4);
    if (exponent < 6 || exponent > 13 || 1 << exponent < codec.block_samples_[0]) {
      fail_header("Vorbis");
    }
    codec.block_samples_[is_long] = 1 << exponent;
  }
  return codec;
}

std::optional<Codec> Codec::of_aac(Packet config) {
  constexpr int kLowComplexity = 2, kWithSbr = 5, kWithParametricStereo = 29;
  const int type = config.size() < 2 ? 0 : uint8_t(config[0]) >> 3;
  if (type != kLowComplexity && type != kWithSbr && type != kWithParametricStereo) return {};
  Codec codec;
  codec.kind = CodecKind::kAac;
  codec.setup = config;
  // FFmpeg's encoder adds that there is no SBR. That spares opening a decoder to find out.
  constexpr int kRates[] = {96000, 88200, 64000, 48000, 44100, 32000,
                            24000, 22050, 16000, 12000, 11025, 8000};
  const int head = big_endian(config.substr(0, 2)), rate = head >> 7 & 15,
            channels = head >> 3 & 15;
  const bool is_plain =
      type == kLowComplexity && head % 8 == 0 && config.substr(2) == Packet("\x56\xE5\0", 3);
  if (is_plain && rate < int(std::size(kRates)) && (channels == 1 || channels == 2)) {
    codec.sample_rate = kRates[rate];
    codec.channels = channels;
    codec.packet_samples = 1024;
  }
  return codec;
}

int Codec::wav_place(int channel) const {
  static constexpr const char* kPlaces[] = {"0",     "01",     "021",     "0123",
                                            "02134", "021453", "0215643", "02167453"};
  return channels > 8 ? channel : kPlaces[channels - 1][channel] - '0';
}

void Codec::use_wav_order() {
  has_vorbis_order = false;
  if (mapping_family_ != 1) return;  // Only this one says which channel is which.
  const std::string stored = mapping;
  for (int channel = 0; channel < channels; ++channel)
    mapping[wav_place(channel)] = stored[channel];
}

// The header ends with a count of modes, the modes and a set bit. Reading it from that end spares
// parsing the codebooks. A mode is its block flag, 32 zero bits and a mapping's number below 64.
void Codec::read_setup(Packet third) {
  constexpr int kModeBits = 41, kCountBits = 6;
  int64_t at = int64_t(third.size()) * 8 - 1;
  while (at >= 0 && !bits(third, at, 1)) --at;
  uint64_t long_modes = 0;
  for (int modes = 1; modes <= 64 && (at -= kModeBits) >= kCountBits; ++modes) {
    if (bits(third, at + 1, 32) != 0 || bits(third, at + 33, 8) >= 64) break;
    long_modes = long_modes << 1 | bits(third, at, 1);
    if (bits(third, at - kCountBits, kCountBits) + 1 == uint64_t(modes)) {
      modes_ = modes;
      long_modes_ = long_modes;
    }
  }
  if (modes_ == 0 || third.substr(0, 7) != "\5vorbis") fail_header("Vorbis");
  // Laced as in Matroska. Without the tags, files from one encoder can share a decoder.
  setup = "\2\36\20" + setup.append(kEmptyVorbisTags).append(third);
}

int Codec::samples_of(Packet packet) {
  if (packet.empty()) return -1;
  if (kind == CodecKind::kAac) return packet_samples;
  if (kind == CodecKind::kFlac) return flac_samples(packet);
  if (kind == CodecKind::kOpus) {
    coded_rate = std::max(coded_rate, opus_coded_rate(packet));
    return opus_samples(packet);
  }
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

int64_t Codec::warm_up_ticks() const {
  switch (kind) {
    case CodecKind::kOpus:
      // Each frame is predicted from those before, so an error from a cold start only fades. The
      // 80 ms that RFC 7845 asks for are enough for the ear, but not for features.
      return kOpusClockRate * 3 / 5;
    case CodecKind::kVorbis:  // Just the packet before, which is at most this long.
      return block_samples_[1] / 2;
    case CodecKind::kAac:  // Just the packet before; but HE-AAC has to wait for a header.
      return packet_samples > 1024 ? sample_rate : packet_samples;
    default:
      return 0;
  }
}

}  // namespace fastio
