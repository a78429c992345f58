// Finds, checks and queues the frames of a FLAC stream, within the calling thread's buffers.
#pragma once

#include <vector>

#include "audio/bytes.h"
#include "audio/flac_kernels.h"

namespace fastio::flac {

struct Frame {
  FrameHeader header;  // with the stream's rate and bits filled in
  int64_t begin_byte;
  int64_t end_byte;
};

enum class FrameFault { kNone, kNoHeader, kCutOff, kMalformed, kChecksum };

// A thread may have only one at a time.
class FrameDecoder {
 public:
  FrameDecoder(const ByteSource& bytes, int sample_rate, int bits);

  // How much to read at once from now on, if that is less than a buffer's worth.
  void expect_bytes(int64_t count);

  // Empty if no valid frame header is at `position`.
  std::optional<FrameHeader> header_at(int64_t position);
  // Parses and checks the frame at `position`. Its residuals last until the next call, unless
  // `queue` keeps them.
  FrameFault parse(int64_t position, Frame& frame);
  // The first intact frame that starts in [begin, end).
  std::optional<Frame> find(int64_t begin, int64_t end);

  // Where queued frames go, as for AudioReader::read.
  void set_output(int channel, int64_t out_stride);
  // Has `count` samples of the frame just parsed, from `first` on, written by the next `flush`.
  void queue(const Frame& frame, int first, int count, float* out);
  void flush();

 private:
  static constexpr int kRows = kMaxChannels;

  struct Buffers {
    std::vector<uint8_t> input;
    std::vector<int32_t> rows;
    std::vector<int64_t> wide_row;
  };
  struct QueuedFrame {
    FrameHeader header;
    int first;
    int count;
    float* out;
  };

  static Buffers& this_threads_buffers();
  const uint8_t* buffer_from(int64_t position, int64_t count);
  void make_room(const FrameHeader& header);

  const ByteSource& bytes_;
  const int sample_rate_;
  const int bits_;
  const Kernels& kernels_;
  Buffers& buffers_;

  int64_t buffered_begin_ = 0;
  int64_t buffered_end_ = 0;
  int64_t read_bytes_;
  int64_t largest_frame_bytes_ = 0;

  int row_stride_ = 0;
  Subframe subframes_[kRows];
  int used_rows_ = 0;
  QueuedFrame queued_[kRows];
  int queued_frames_ = 0;
  int channel_ = kChannelMean;
  int64_t out_stride_ = 0;
};

}  // namespace fastio::flac
