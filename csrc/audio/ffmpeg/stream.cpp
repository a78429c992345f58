#include "audio/ffmpeg/stream.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "error.h"

namespace fastio::ffmpeg {
namespace {

// Playlists (HLS, DASH, concat and others) would make FFmpeg open further files or the network. So
// only formats that hold their own audio are allowed, and no protocol is.
constexpr char kFormats[] =
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,mpeg,"
    "mpegts,nistsphere,ogg,rm,shn,tak,tta,voc,w64,wav,wv";
constexpr char kUnknownFormat[] =
    "it is not audio in a known format, or its header is damaged or cut off; convert headerless "
    "audio to WAV";
constexpr char kDamaged[] = "the file is damaged or cut off";
constexpr int kBufferBytes = 32 << 10;

}  // namespace

void Stream::CloseInput::operator()(AVIOContext* input) const {
  av->av_free(input->buffer);
  av->avio_context_free(&input);
}

Stream::Stream(const Library& av, const ByteSource& bytes, const char* name)
    : av_(av), bytes_(bytes), packet_(own(av.av_packet_alloc(), av.av_packet_free)) {
  void* const buffer = av.av_mallocz(kBufferBytes);
  if (!buffer) throw std::bad_alloc();
  input_ = {av.avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, move), {&av}};
  if (!input_) av.av_free(buffer), throw std::bad_alloc();
  container_ = own(av.avformat_alloc_context(), av.avformat_close_input);
  container_->input = input_.get();
  check_status(av.av_opt_set(container_.get(), "format_whitelist", kFormats, 0), kNotAudio);
  check_status(av.av_opt_set(container_.get(), "protocol_whitelist", "none", 0), kNotAudio);
  AVFormatContext* container = container_.release();  // A failure frees it.
  const int status = av.avformat_open_input(&container, name, nullptr, nullptr);
  container_.reset(container);
  check_status(status, kUnknownFormat);
  check_status(av.avformat_find_stream_info(container, nullptr), kNotAudio);

  for (unsigned i = 0; i < container->stream_count && !audio_; ++i) {
    if (container->streams[i]->parameters->codec_type == kAudioType) audio_ = container->streams[i];
  }
  if (!audio_) throw ClipError("it has no audio stream");
  if (audio_->time_base[0] <= 0 || audio_->time_base[1] <= 0) throw ClipError(kNotAudio);
  decoder_.emplace(av, *audio_);
  is_matroska_ = is_format({"matroska"});
}

int Stream::read(void* self, uint8_t* out, int count) {
  Stream& stream = *static_cast<Stream*>(self);
  const int64_t available = std::min<int64_t>(count, stream.bytes_.size() - stream.position_);
  if (available <= 0) return kEndOfFile;
  try {
    stream.bytes_.read(stream.position_, available, out);
  } catch (...) {
    stream.read_failure_ = std::current_exception();
    return -EIO;
  }
  stream.position_ += available;
  return available;
}

int64_t Stream::move(void* self, int64_t offset, int whence) {
  constexpr int kAsksForSize = 0x10000;
  Stream& stream = *static_cast<Stream*>(self);
  if (whence & kAsksForSize) return stream.bytes_.size();
  whence &= 3;
  const int64_t origin = whence == SEEK_END   ? stream.bytes_.size()
                         : whence == SEEK_CUR ? stream.position_
                                              : 0;
  if (offset < -origin || offset > INT64_MAX - origin) return -EINVAL;
  return stream.position_ = origin + offset;
}

void Stream::check_status(int status, const char* cause) {
  if (read_failure_) std::rethrow_exception(read_failure_);
  check(av_, status, cause);
}

bool Stream::is_format(std::initializer_list<std::string_view> names) const {
  const std::string_view all = container_->format->name;
  return std::count(names.begin(), names.end(), all.substr(0, all.find(',')));
}

double Stream::promised_seconds() const {
  if (!is_format({"ape", "matroska", "mov", "nistsphere", "tta", "wv"})) return 0;
  if (audio_->duration > 0) return audio_->duration * tick_seconds();
  if (container_->duration_us <= 0 || container_->stream_count > 1) return 0;
  return std::max<int64_t>(0,
                           container_->duration_us - std::max<int64_t>(0, container_->start_us)) *
         1e-6;
}

// FFmpeg passes over damage in Matroska, which would then look like a pause.
void Stream::check_continuity(const AVPacket& packet) {
  constexpr int kMaxFramingBytes = 64;  // between two packets, where nothing has been lost
  if (packet.stream_index != audio_->index) {
    end_byte_ += kMaxFramingBytes;
  } else if (packet.pts != kNoTimestamp && packet.byte >= 0) {
    const double jump_ticks = end_timestamp_ ? double(packet.pts) - *end_timestamp_ : 0;
    if (jump_ticks * tick_seconds() > kMinJumpSeconds &&
        packet.byte > end_byte_ + kMaxFramingBytes) {
      throw ClipError("the file is damaged: audio is missing before byte " +
                      std::to_string(packet.byte));
    }
    end_timestamp_ = uint64_t(packet.pts) + packet.duration;
    end_byte_ = std::max(end_byte_, packet.byte);
  }
  end_byte_ += packet.size;
}

const AVPacket* Stream::next_packet() {
  for (;;) {
    av_.av_packet_unref(packet_.get());
    const int status = av_.av_read_frame(container_.get(), packet_.get());
    check_status(status == kEndOfFile ? 0 : status, kDamaged);
    if (status == kEndOfFile) return nullptr;
    if (is_matroska_) check_continuity(*packet_);
    if (packet_->stream_index == audio_->index && packet_->size > 0) return packet_.get();
  }
}

const AVFrame* Stream::next_frame() {
  for (;;) {
    int status = decoder_->receive();
    if (status == 0) return &decoder_->frame();
    if (status == -EAGAIN) status = decoder_->send(next_packet()), ++packets_sent_;
    if (status == kEndOfFile) return nullptr;
    // A recording of a live stream may start in the middle of a frame.
    if (status == kInvalidData && packets_sent_ == 1 && !promised_seconds()) continue;
    check_status(status, kDamaged);
  }
}

bool Stream::seek(int64_t timestamp) {
  constexpr int kBackward = 1;
  const int status = av_.av_seek_frame(container_.get(), audio_->index, timestamp, kBackward);
  check_status(0, kDamaged);
  decoder_->flush();
  end_timestamp_.reset();
  packets_sent_ = 0;
  return status >= 0;
}

}  // namespace fastio::ffmpeg
