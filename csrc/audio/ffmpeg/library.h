// FFmpeg's libraries, found at run time so that building needs none of their headers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace fastio::ffmpeg {

// The first fields of FFmpeg's public structures, which are the same in versions 7 to 9. The
// library allocates them all. Later fields move, and are reached through its options.
struct AVCodec {
  const char *name, *long_name;
  int type, id;
};

struct AVCodecParameters {
  int codec_type, codec_id;
  uint32_t codec_tag;
  uint8_t* extradata;
  int extradata_size;
};

struct AVPacket {
  void* buffer;
  int64_t pts, dts;
  const char* data;
  int size, stream_index, flags;
  void* side_data;
  int side_data_count;
  int64_t duration, byte;
};

struct AVFrame {
  uint8_t* data[8];
  int line_sizes[8];
  uint8_t** planes;
  int width, height, samples, format;
  int of_pictures[4];
  int64_t pts;
};

struct AVOption {
  const char *name, *help;
  int offset;
};

struct AVStream {
  const void* options;
  int index, id;
  AVCodecParameters* parameters;
  void* private_data;
  int time_base[2];
  int64_t start_time, duration;
};

struct AVInputFormat {
  const char* name;
};

struct AVIOContext {
  const void* options;
  void* buffer;
};

struct AVFormatContext {
  const void* options;
  const AVInputFormat* format;
  void *output_format, *private_data;
  AVIOContext* input;
  int flags;
  unsigned stream_count;
  AVStream** streams;
  unsigned group_count;
  void* groups;
  unsigned chapter_count;
  void *chapters, *url;
  int64_t start_us, duration_us;
};

struct AVCodecContext;

constexpr int kAudioType = 1, kPlanarFloats = 8, kPaddingBytes = 64;
constexpr int kEndOfFile = -0x20464F45, kInvalidData = -0x41444E49;
constexpr int64_t kNoTimestamp = INT64_MIN;

// Named as in FFmpeg.
struct Library {
  unsigned (*avcodec_version)();
  void (*av_log_set_level)(int);
  void* (*av_mallocz)(size_t);
  void (*av_free)(void*);
  int (*av_strerror)(int, char*, size_t);
  int (*av_opt_set)(void*, const char* name, const char* value, int);
  const AVOption* (*av_opt_find)(void*, const char* name, const char* unit, int, int);
  AVFrame* (*av_frame_alloc)();
  void (*av_frame_free)(AVFrame**);
  AVPacket* (*av_packet_alloc)();
  void (*av_packet_free)(AVPacket**);
  void (*av_packet_unref)(AVPacket*);
  const AVCodec* (*avcodec_find_decoder)(int id);
  const AVCodec* (*avcodec_find_decoder_by_name)(const char*);
  AVCodecParameters* (*avcodec_parameters_alloc)();
  void (*avcodec_parameters_free)(AVCodecParameters**);
  int (*avcodec_parameters_to_context)(AVCodecContext*, const AVCodecParameters*);
  AVCodecContext* (*avcodec_alloc_context3)(const AVCodec*);
  void (*avcodec_free_context)(AVCodecContext**);
  int (*avcodec_open2)(AVCodecContext*, const AVCodec*, void* options);
  int (*avcodec_send_packet)(AVCodecContext*, const AVPacket*);
  int (*avcodec_receive_frame)(AVCodecContext*, AVFrame*);
  void (*avcodec_flush_buffers)(AVCodecContext*);
  AVIOContext* (*avio_alloc_context)(void* buffer, int size, int writes, void* context,
                                     int (*read)(void*, uint8_t*, int), void* write,
                                     int64_t (*seek)(void*, int64_t, int));
  void (*avio_context_free)(AVIOContext**);
  AVFormatContext* (*avformat_alloc_context)();
  int (*avformat_open_input)(AVFormatContext**, const char* name, void* format, void* options);
  int (*avformat_find_stream_info)(AVFormatContext*, void* options);
  void (*avformat_close_input)(AVFormatContext**);
  int (*av_read_frame)(AVFormatContext*, AVPacket*);
  int (*av_seek_frame)(AVFormatContext*, int stream, int64_t timestamp, int flags);
};

// Where to look from now on: names, as dlopen takes them, of libraries that link to FFmpeg's.
void set_candidates(std::vector<std::string> paths);

// Loads it on first use, which spares other formats its 50 MB. Null if there is none that suits.
const Library* library();

// Owns what the library has allocated.
template <typename Object>
struct Free {
  void (*function)(Object**);
  void operator()(Object* object) const { function(&object); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Free<Object>>;

template <typename Object>
Owned<Object> own(Object* object, void (*free)(Object**)) {
  if (!object) throw std::bad_alloc();
  return {object, {free}};
}

// Throws a ClipError with `cause` and FFmpeg's words if `status` is an error.
void check(const Library& av, int status, const char* cause);

}  // namespace fastio::ffmpeg
