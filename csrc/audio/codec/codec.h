// What a stream's headers say of its codec, in any container, and the samples that packets give.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fastio {

using Packet = std::string_view;

// Seek tables keep these numbers.
enum class CodecKind { kOther, kOpus, kVorbis, kFlac, kAac };

// Opus counts its samples at this rate, whichever it is decoded at.
constexpr int kOpusClockRate = 48000;
constexpr int kOpusRates[] = {8000, 12000, 16000, 24000, 48000};

// No vendor, no comments and the closing bit.
constexpr Packet kEmptyVorbisTags("\3vorbis\0\0\0\0\0\0\0\0\1", 16);

class Codec {
 public:
  // From the first header of Opus (RFC 7845), Vorbis or FLAC; none if it is of another codec.
  static std::optional<Codec> identify(Packet first);
  // From an AudioSpecificConfig; none unless it is AAC-LC or HE-AAC. The format is left at 0
  // where only a decoded packet can show it: HE-AAC may double the rate and channels unannounced.
  static std::optional<Codec> of_aac(Packet config);

  CodecKind kind;
  int64_t sample_rate = 0;  // for Opus, the lowest of its rates that covers the encoder's input
  int channels = 0;
  int header_packets = 1;  // in Ogg
  std::string setup;       // what a decoder is opened with
  int packet_samples = 0;  // AAC only, where every packet has as many

  // Opus only.
  int pre_skip = 0;
  int gain = 0;  // in 1/256 dB
  int streams = 1;
  int stereo_streams = 0;
  std::string mapping;  // the decoded channel that each output channel takes
  int coded_rate = 0;   // the lowest of its rates that covers the packets that were counted

  // Of Opus and Vorbis: left, centre, right, as in Ogg. Otherwise left, right, centre, as in WAV.
  bool has_vorbis_order = true;
  void use_wav_order();
  // The place in WAV's order of the channel that Vorbis's order has at `channel`.
  int wav_place(int channel) const;

  // Vorbis only: its third header, which samples_of() depends on.
  void read_setup(Packet third);

  // The samples that a decoder gives for the next packet, at the codec's clock; -1 for one that
  // holds no audio. Vorbis gives none for the first packet that it sees.
  int samples_of(Packet packet);
  // How long before a sample decoding must start, at the codec's clock.
  int64_t warm_up_ticks() const;

 private:
  int mapping_family_ = 0;
  int block_samples_[2] = {};
  int modes_ = 0;
  uint64_t long_modes_ = 0;  // a bit for each
  int previous_block_samples_ = 0;
};

}  // namespace fastio
