// The frames of a file's first audio stream, as libavformat finds and libavcodec decodes them.
#pragma once

#include <exception>
#include <optional>
#include <string_view>

#include "audio/bytes.h"
#include "audio/ffmpeg/decoder.h"

namespace fastio::ffmpeg {

// Smaller jumps in the timestamps are the jitter of a recorder's clock.
constexpr double kMinJumpSeconds = 0.2;

constexpr char kNotAudio[] =
    "it is not audio in a known format, or its header is damaged or cut off";

class Stream {
 public:
  // `name` is a hint at the format.
  Stream(const Library& av, const ByteSource& bytes, const char* name);
  Stream(const Stream&) = delete;

  // Whether FFmpeg's name of the format, as in "matroska", is one of `names`.
  bool is_format(std::initializer_list<std::string_view> names) const;
  double tick_seconds() const { return double(audio_->time_base[0]) / audio_->time_base[1]; }
  // The length that the header states; 0 where FFmpeg could only guess it.
  double promised_seconds() const;
  const Decoder& decoder() const { return *decoder_; }

  // Each is valid until the next call, and null at the end.
  const AVPacket* next_packet();
  const AVFrame* next_frame();
  // To a frame at `timestamp` or before it. False if the format cannot seek.
  bool seek(int64_t timestamp);

 private:
  struct CloseInput {
    const Library* av;
    void operator()(AVIOContext* input) const;
  };

  static int read(void* self, uint8_t* out, int count);
  static int64_t move(void* self, int64_t offset, int whence);
  // As ffmpeg::check, but a failure to read the file comes first.
  void check_status(int status, const char* cause);
  void check_continuity(const AVPacket& packet);

  const Library& av_;
  const ByteSource& bytes_;
  int64_t position_ = 0;
  std::exception_ptr read_failure_;
  std::unique_ptr<AVIOContext, CloseInput> input_;
  Owned<AVFormatContext> container_;
  Owned<AVPacket> packet_;
  const AVStream* audio_ = nullptr;
  std::optional<Decoder> decoder_;
  bool is_matroska_ = false;
  int64_t packets_sent_ = 0;
  std::optional<int64_t> end_timestamp_;
  int64_t end_byte_ = 0;
};

}  // namespace fastio::ffmpeg
