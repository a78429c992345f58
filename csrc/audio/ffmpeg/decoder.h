// One of libavcodec's audio decoders.
#pragma once

#include <string_view>

#include "audio/ffmpeg/library.h"

namespace fastio::ffmpeg {

class Decoder {
 public:
  // `name` is FFmpeg's, as in "aac". The decoder trims nothing by itself.
  Decoder(const Library& av, const char* name, std::string_view extradata);
  // This one follows what the packets say of the encoder's delay and padding.
  Decoder(const Library& av, const AVStream& stream);

  // The frame of a packet that holds just one. It is valid until the next call.
  const AVFrame& decode(std::string_view packet);
  // These give FFmpeg's status. No packet means the end.
  int send(const AVPacket* packet) { return av_.avcodec_send_packet(context_.get(), packet); }
  int receive() { return av_.avcodec_receive_frame(context_.get(), frame_.get()); }
  const AVFrame& frame() const { return *frame_; }
  void flush() { av_.avcodec_flush_buffers(context_.get()); }

  // Of the last frame.
  int sample_rate() const { return *sample_rate_; }
  int channels() const { return *channels_; }

 private:
  explicit Decoder(const Library& av);
  void open(const AVCodec& codec, const AVCodecParameters& parameters, const char* option,
            const std::string& value);
  // Looking an option up by name would cost a tenth of a frame's decoding.
  const int* field(const char* option) const;

  const Library& av_;
  Owned<AVCodecContext> context_;
  Owned<AVPacket> packet_;
  Owned<AVFrame> frame_;
  const int* sample_rate_;
  const int* channels_;
};

}  // namespace fastio::ffmpeg
