// An Ogg file of Opus, Vorbis or FLAC: its length, and the packets that any span of it needs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "audio/ogg/scan.h"
#include "audio/reader.h"

namespace fastio::ogg {

// The part of a span that lies in one link. `first` counts from the link's first decoded sample.
// Both are at the rate of info().
struct Piece {
  const Link* link;
  int64_t first;
  int64_t count;
};

// A short stream of its own, for libsndfile to decode from its start. The wanted samples follow
// the first `skip`.
struct Excerpt {
  std::string content;
  int64_t skip;
  int64_t count;
};

class OggFile {
 public:
  // For excerpts. Null if it is not Ogg, or is an undamaged Ogg file of another codec.
  static std::unique_ptr<OggFile> open(const AudioSource& source, const AudioLimits& limits,
                                       int wanted_rate);
  OggFile(ByteSource bytes, int64_t start, CodecKind kind, const AudioLimits& limits,
          int wanted_rate);

  CodecKind codec() const { return contents_.codec; }
  AudioInfo info() const { return info_; }
  bool follows_wanted_rate() const { return info_.sample_rate != contents_.sample_rate; }
  bool has_end_mark() const { return !contents_.lacks_end; }

  std::vector<Piece> pieces(SampleSpan span) const;
  // Its first header, or all of Vorbis's.
  std::vector<std::string> read_headers(const Link& link) const;
  // Calls `take(packet, first, count)` with the samples that each packet gives, counted as in
  // Piece. The packets start early enough for the decoder to settle.
  void read_packets(const Piece& piece, Codec codec,
                    const std::function<void(Packet, int64_t, int)>& take) const;

  std::vector<Excerpt> excerpts(SampleSpan span) const;

 private:
  int64_t samples_of(const Link& link) const;

  ByteSource bytes_;
  SeekTable table_;
  Contents contents_;
  AudioInfo info_{};
  int clock_ticks_ = 1;  // in a sample at the rate of info()
};

// The codec that read_headers() describes.
Codec codec_of(const std::vector<std::string>& headers);

// Opus or Vorbis, whichever comes first in the file, or else FLAC; none if it is not Ogg.
std::optional<CodecKind> find_codec(const ByteSource& bytes, HeaderWindow& window, int64_t start);

}  // namespace fastio::ogg
