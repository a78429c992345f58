#include "audio/flac_frames.h"

#include <algorithm>
#include <cstring>

#include "simd_level.h"

namespace fastio::flac {
namespace {

constexpr int64_t kMinReadBytes = 16 << 10, kMaxReadBytes = 128 << 10;
// The format's own limit, which is eight times the largest frame stored verbatim.
constexpr int64_t kMaxFrameBytes = 16 << 20;
// Chance makes a false header once in megabytes. Parsing without limit could take hours.
constexpr int kMaxFalseHeaders = 64;

// A fuzzer would seldom get past a checksum.
#if defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
constexpr bool kEnforceChecksums = false;
#else
constexpr bool kEnforceChecksums = true;
#endif

const Kernels& chosen_kernels() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2Kernels;
#endif
  return kBaselineKernels;
}

template <typename T>
void grow(std::vector<T>& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

}  // namespace

FrameDecoder::Buffers& FrameDecoder::this_threads_buffers() {
  thread_local Buffers buffers;
  return buffers;
}

FrameDecoder::FrameDecoder(const ByteSource& bytes, int sample_rate, int bits)
    : bytes_(bytes),
      sample_rate_(sample_rate),
      bits_(bits),
      kernels_(chosen_kernels()),
      buffers_(this_threads_buffers()),
      read_bytes_(kMinReadBytes) {}

void FrameDecoder::expect_bytes(int64_t count) {
  read_bytes_ = std::clamp(count, kMinReadBytes, kMaxReadBytes);
}

// At least `count` bytes or the rest of the file, and then the kernels' padding.
const uint8_t* FrameDecoder::buffer_from(int64_t position, int64_t count) {
  std::vector<uint8_t>& input = buffers_.input;
  const bool is_inside = position >= buffered_begin_ && position < buffered_end_;
  if (!is_inside || std::min(position + count, bytes_.size()) > buffered_end_) {
    const int64_t kept = is_inside ? buffered_end_ - position : 0;
    const int64_t wanted = std::min(std::max(count, kept + read_bytes_), bytes_.size() - position);
    const int64_t size = bytes_.read_ahead(position, kMaxHeaderBytes, wanted);
    grow(input, size + kInputPaddingBytes);
    if (kept) std::memmove(input.data(), &input[position - buffered_begin_], kept);
    bytes_.read(position + kept, size - kept, &input[kept]);
    std::memset(&input[size], 0, kInputPaddingBytes);
    buffered_begin_ = position;
    buffered_end_ = position + size;
  }
  return &input[position - buffered_begin_];
}

void FrameDecoder::make_room(const FrameHeader& header) {
  const bool is_longer = header.samples + kRowPadding > row_stride_;
  if (is_longer || used_rows_ + header.channels > kRows) flush();
  if (is_longer) {
    // An odd number of cache lines, so that the rows do not compete for the same cache sets.
    row_stride_ = ((header.samples + kRowPadding + 15) / 16 | 1) * 16;
    grow(buffers_.rows, kRows * row_stride_);
    grow(buffers_.wide_row, row_stride_);
    for (int i = 0; i < kRows; ++i) subframes_[i].row = &buffers_.rows[i * row_stride_];
  }
}

std::optional<FrameHeader> FrameDecoder::header_at(int64_t position) {
  auto header = parse_frame_header(buffer_from(position, kMaxHeaderBytes));
  if (header && !header->sample_rate) header->sample_rate = sample_rate_;
  if (header && !header->bits) header->bits = bits_;
  return header;
}

FrameFault FrameDecoder::parse(int64_t position, Frame& frame) {
  const auto header = header_at(position);
  if (!header) {
    return bytes_.size() - position < kMaxHeaderBytes ? FrameFault::kCutOff : FrameFault::kNoHeader;
  }
  make_room(*header);
  // Only parsing a frame gives its size, so one that outruns the buffer is parsed again.
  for (int64_t wanted = largest_frame_bytes_ * 5 / 4 + kMaxHeaderBytes;
       wanted <= 2 * kMaxFrameBytes;) {
    const uint8_t* bytes = buffer_from(position, wanted);
    const int64_t available = buffered_end_ - position;
    const int64_t size = kernels_.parse_frame(*header, bytes, available, subframes_ + used_rows_,
                                              buffers_.wide_row.data());
    if (size == kMalformed) break;
    if (size != kRanOut) {
      if (crc16(bytes, size) != 0 && kEnforceChecksums) return FrameFault::kChecksum;
      largest_frame_bytes_ = std::max(largest_frame_bytes_, size);
      frame = {*header, position, position + size};
      return FrameFault::kNone;
    }
    if (buffered_end_ == bytes_.size()) return FrameFault::kCutOff;
    bytes_.require({position, buffered_end_ + 1});
    wanted = 2 * available;
  }
  return FrameFault::kMalformed;
}

std::optional<Frame> FrameDecoder::find(int64_t begin, int64_t end) {
  int false_headers = 0;
  for (int64_t position = begin; position < end && false_headers < kMaxFalseHeaders;) {
    const uint8_t* bytes = buffer_from(position, 1);
    const int64_t count = std::min(buffered_end_, end) - position;
    const auto* sync = static_cast<const uint8_t*>(std::memchr(bytes, 0xFF, count));
    position += sync ? sync - bytes : count;
    if (!sync) continue;
    if (header_at(position)) {
      if (Frame frame; parse(position, frame) == FrameFault::kNone) return frame;
      ++false_headers;
    }
    ++position;
  }
  return std::nullopt;
}

void FrameDecoder::set_output(int channel, int64_t out_stride) {
  channel_ = channel;
  out_stride_ = out_stride;
}

void FrameDecoder::queue(const Frame& frame, int first, int count, float* out) {
  queued_[queued_frames_++] = {frame.header, first, count, out};
  used_rows_ += frame.header.channels;
}

void FrameDecoder::flush() {
  kernels_.predict(subframes_, used_rows_);
  const Subframe* subframes = subframes_;
  for (int i = 0; i < queued_frames_; ++i) {
    const auto& [header, first, count, out] = queued_[i];
    kernels_.write_frame(header, subframes, first, count, channel_, out, out_stride_);
    subframes += header.channels;
  }
  used_rows_ = queued_frames_ = 0;
}

}  // namespace fastio::flac
