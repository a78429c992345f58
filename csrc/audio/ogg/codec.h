// What the headers of Opus (RFC 7845) and Vorbis say, and how many samples each packet gives.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "audio/ogg/pages.h"

namespace fastio::ogg {

enum class CodecKind { kOther, kOpus, kVorbis };

// Opus counts its samples at this rate, whichever it is decoded at.
constexpr int kOpusClockRate = 48000;
constexpr int kOpusRates[] = {8000, 12000, 16000, 24000, 48000};

class Codec {
 public:
  // From a stream's first packet; none if that is of another codec.
  static std::optional<Codec> identify(Packet first);
  static std::optional<Codec> identify(const Page& first);

  CodecKind kind;
  int64_t sample_rate;  // for Opus, the lowest of its rates that covers the encoder's input
  int channels;
  int header_packets;

  // Opus only.
  int pre_skip = 0;
  int gain = 0;  // in 1/256 dB
  int streams = 1;
  int stereo_streams = 0;
  std::string mapping;  // the decoded channel that each output channel takes

  // Vorbis only: its third header, which samples_of() depends on.
  void read_setup(Packet setup);

  // The samples that a decoder gives for the next packet, at the codec's clock; -1 for one that
  // holds no audio. Vorbis gives none for the first packet that it sees.
  int samples_of(Packet packet);

 private:
  int block_samples_[2] = {};
  int modes_ = 0;
  uint64_t long_modes_ = 0;  // a bit for each
  int previous_block_samples_ = 0;
};

}  // namespace fastio::ogg
