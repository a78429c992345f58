#include "audio/ffmpeg/decoder.h"

#include <climits>

#include "error.h"

namespace fastio::ffmpeg {

Decoder::Decoder(const Library& av)
    : av_(av),
      packet_(own(av.av_packet_alloc(), av.av_packet_free)),
      frame_(own(av.av_frame_alloc(), av.av_frame_free)) {}

Decoder::Decoder(const Library& av, const char* name, std::string_view extradata) : Decoder(av) {
  const AVCodec* const codec = av.avcodec_find_decoder_by_name(name);
  if (!codec) throw ClipError(std::string("FFmpeg has no decoder for ") + name);
  const auto parameters = own(av.avcodec_parameters_alloc(), av.avcodec_parameters_free);
  parameters->codec_type = kAudioType;
  parameters->codec_id = codec->id;
  parameters->extradata = static_cast<uint8_t*>(av.av_mallocz(extradata.size() + kPaddingBytes));
  if (!parameters->extradata) throw std::bad_alloc();
  parameters->extradata_size =
      extradata.copy(reinterpret_cast<char*>(parameters->extradata), INT_MAX);
  open(*codec, *parameters, "flags2", "+skip_manual");
}

Decoder::Decoder(const Library& av, const AVStream& stream) : Decoder(av) {
  const AVCodec* const codec = av.avcodec_find_decoder(stream.parameters->codec_id);
  if (!codec) throw ClipError("FFmpeg has no decoder for its audio stream");
  open(*codec, *stream.parameters, "pkt_timebase",
       std::to_string(stream.time_base[0]) + '/' + std::to_string(stream.time_base[1]));
}

void Decoder::open(const AVCodec& codec, const AVCodecParameters& parameters, const char* option,
                   const std::string& value) {
  constexpr char kCause[] = "the file is damaged: its codec's header is not valid";
  context_ = own(av_.avcodec_alloc_context3(&codec), av_.avcodec_free_context);
  check(av_, av_.avcodec_parameters_to_context(context_.get(), &parameters), kCause);
  check(av_, av_.av_opt_set(context_.get(), option, value.c_str(), 0), kCause);
  check(av_, av_.avcodec_open2(context_.get(), &codec, nullptr), kCause);
  sample_rate_ = field("ar");
  channels_ = field("ch_layout") + 1;  // It begins with the order and the count.
}

const int* Decoder::field(const char* option) const {
  const AVOption* const found = av_.av_opt_find(context_.get(), option, nullptr, 0, 0);
  if (!found) throw ClipError(std::string("FFmpeg lacks the option ") + option);
  return reinterpret_cast<const int*>(reinterpret_cast<char*>(context_.get()) + found->offset);
}

const AVFrame& Decoder::decode(std::string_view packet) {
  constexpr char kCause[] = "the file is damaged: a packet cannot be decoded";
  if (packet.empty() || packet.size() > INT_MAX / 2) throw ClipError(kCause);
  packet_->data = packet.data();  // The library makes a padded copy.
  packet_->size = packet.size();
  check(av_, send(packet_.get()), kCause);
  check(av_, receive(), kCause);
  return *frame_;
}

}  // namespace fastio::ffmpeg
