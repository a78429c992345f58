#include "audio/ogg/reader.h"

#include "audio/codec/decode.h"
#include "audio/ogg/file.h"

namespace fastio {
namespace {

class OggReader final : public AudioReader {
 public:
  OggReader(ByteSource bytes, int64_t start, CodecKind kind, const AudioLimits& limits,
            int wanted_rate)
      : file_(std::move(bytes), start, kind, limits, wanted_rate) {}

  AudioInfo info() const override { return file_.info(); }
  bool follows_wanted_rate() const override { return file_.follows_wanted_rate(); }
  bool states_length() const override { return file_.has_end_mark(); }
  bool mixes_after_decoding() const override { return needs_ffmpeg(file_.codec()); }

  void require_bytes(SampleSpan span) override {
    for (const ogg::Piece& piece : file_.pieces(span)) {
      const Codec codec = ogg::codec_of(file_.read_headers(*piece.link));
      file_.read_packets(piece, codec, [](Packet, int64_t, int) {});
    }
  }

  void read(SampleSpan span, int channel, float* out) override {
    check_channel(channel, info().channels);
    for (const ogg::Piece& piece : file_.pieces(span)) {
      const Codec codec = ogg::codec_of(file_.read_headers(*piece.link));
      const auto packets = [&](const TakePacket& take) {
        file_.read_packets(piece, codec, [&](Packet packet, int64_t first, int count) {
          take(packet, first - piece.first, count);
        });
      };
      decode_span(codec, info().sample_rate, packets, {piece.count, channel, out, span.count});
      out += piece.count;
    }
  }

 private:
  ogg::OggFile file_;
};

}  // namespace

std::unique_ptr<AudioReader> open_ogg(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                      const AudioLimits& limits, int wanted_rate) {
  const std::optional<CodecKind> kind = ogg::find_codec(bytes, window, start);
  if (!kind || !can_decode(*kind)) return nullptr;
  return std::make_unique<OggReader>(std::move(bytes), start, *kind, limits, wanted_rate);
}

}  // namespace fastio
