#include "audio/wav.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "audio/pcm_reader.h"
#include "error.h"

namespace fastio {
namespace {

constexpr int kChunkHeaderBytes = 8;
constexpr int kMaxChunksBeforeData = 4096;

enum FormatTag { kPcm = 1, kIeeeFloat = 3, kALaw = 6, kMuLaw = 7, kExtensible = 0xFFFE };

struct WavFormat {
  int64_t sample_rate;
  int channels;
  std::optional<PcmEncoding> encoding;
};

bool has_id(const uint8_t* bytes, const char* id) { return std::memcmp(bytes, id, 4) == 0; }

bool is_chunk_id(const uint8_t* bytes) {
  return bytes && std::all_of(bytes, bytes + 4, [](uint8_t c) { return c >= ' ' && c <= '~'; });
}

std::optional<PcmEncoding> find_encoding(int tag, int bytes, bool big_endian) {
  const auto as = [&](PcmType type) { return PcmEncoding{type, bytes, big_endian}; };
  if (tag == kPcm && bytes == 1) return as(PcmType::kUnsigned);
  if (tag == kPcm && bytes >= 2 && bytes <= 8) return as(PcmType::kSigned);
  if (tag == kIeeeFloat && (bytes == 4 || bytes == 8)) return as(PcmType::kFloat);
  if (tag == kALaw && bytes == 1) return as(PcmType::kALaw);
  if (tag == kMuLaw && bytes == 1) return as(PcmType::kMuLaw);
  return std::nullopt;
}

// Writers that cannot seek back leave a size just under 2 or 4 GiB.
bool is_placeholder(uint64_t size) {
  return (size >= 0x7FFF0000 && size <= 0x80000000) || (size >= 0xFFFF0000 && size <= 0xFFFFFFFF);
}

class WavParser {
 public:
  WavParser(ByteSource& bytes, HeaderWindow& window, int64_t start, bool big_endian)
      : bytes_(bytes), window_(window), start_(start), big_endian_(big_endian) {}

  std::unique_ptr<AudioReader> open(const AudioLimits& limits) {
    find_chunks();
    check_format(format_->sample_rate, format_->channels, limits);
    const int64_t data_bytes = stored_data_bytes();
    if (!format_->encoding) return nullptr;
    return open_pcm(bytes_,
                    {format_->sample_rate, format_->channels, *format_->encoding, data_start_,
                     data_bytes, uint64_t(data_bytes) == claimed_bytes_},
                    limits);
  }

 private:
  const uint8_t* need(int64_t position, int count) {
    if (const uint8_t* found = window_.peek(bytes_, position, count)) return found;
    throw ClipError(std::string("the file is cut off or damaged: it ends before the WAV ") +
                    (format_ ? "data" : "fmt") + " chunk");
  }

  uint64_t number(int64_t position, int count) {
    return load_unsigned(need(position, count), count, big_endian_);
  }

  void find_chunks() {
    riff_bytes_ = number(start_ + 4, 4);
    std::optional<uint64_t> long_data_bytes;
    int64_t position = start_ + 12;
    for (int chunk = 0; chunk < kMaxChunksBeforeData; ++chunk) {
      uint8_t id[4];
      std::memcpy(id, need(position, kChunkHeaderBytes), sizeof id);
      const int64_t size = number(position + 4, 4), body = position + kChunkHeaderBytes;
      if (has_id(id, "fmt ")) {
        format_ = parse_format(body, size);
      } else if (has_id(id, "ds64")) {
        riff_bytes_ = number(body, 8);
        long_data_bytes = number(body + 8, 8);
      } else if (has_id(id, "data")) {
        data_start_ = body;
        claimed_bytes_ = size == 0xFFFFFFFF ? long_data_bytes.value_or(size) : size;
      }
      if (format_ && data_start_) return;
      position = body + size;
      // An odd chunk should be padded with a byte, but some writers leave it out.
      if (size % 2 && !is_chunk_id(window_.peek(bytes_, position, 4))) ++position;
    }
    throw ClipError("the WAV header is damaged: no fmt and data chunks were found");
  }

  WavFormat parse_format(int64_t body, int64_t size) {
    if (size < 16) throw ClipError("the WAV header is damaged: its fmt chunk is too short");
    int tag = number(body, 2);
    const int channels = number(body + 2, 2);
    const int64_t sample_rate = number(body + 4, 4);
    const int block_bytes = number(body + 12, 2), bits = number(body + 14, 2);
    if (tag == kExtensible && size >= 40) tag = number(body + 24, 4) & 0xFFFF;
    const int sample_bytes = (bits + 7) / 8;
    // Samples narrower than their slots have no one layout; libsndfile guesses it from the data.
    if (bits == 24 && block_bytes == 4 * channels) return {sample_rate, channels, std::nullopt};
    return {sample_rate, channels, find_encoding(tag, sample_bytes, big_endian_)};
  }

  int64_t stored_data_bytes() {
    const uint64_t available = bytes_.size() - data_start_;
    const bool riff_is_whole = riff_bytes_ == uint64_t(bytes_.size() - start_ - kChunkHeaderBytes);
    if (claimed_bytes_ == 0) {
      const uint8_t* next = window_.peek(bytes_, data_start_, kChunkHeaderBytes);
      const bool chunk_follows = is_chunk_id(next) && number(data_start_ + 4, 4) <= available;
      return riff_is_whole && chunk_follows ? 0 : available;
    }
    if (claimed_bytes_ <= available) {
      const bool wrapped_at_4_gib = (available - claimed_bytes_) % (uint64_t{1} << 32) == 0;
      const bool outgrown = is_placeholder(claimed_bytes_) && !riff_is_whole;
      return wrapped_at_4_gib || outgrown ? available : claimed_bytes_;
    }
    // A cut would have made both sizes too large.
    if (is_placeholder(claimed_bytes_) || riff_is_whole) return available;
    fail_short_of(claimed_bytes_, available);
  }

  ByteSource& bytes_;
  HeaderWindow& window_;
  const int64_t start_;
  const bool big_endian_;
  std::optional<WavFormat> format_;
  uint64_t riff_bytes_ = 0;
  uint64_t claimed_bytes_ = 0;
  int64_t data_start_ = 0;
};

}  // namespace

std::unique_ptr<AudioReader> open_wav(ByteSource& bytes, HeaderWindow& window, int64_t start,
                                      const AudioLimits& limits) {
  const uint8_t* magic = window.peek(bytes, start, 12);
  if (!magic || !has_id(magic + 8, "WAVE")) return nullptr;
  const bool big_endian = has_id(magic, "RIFX");
  if (!(big_endian || has_id(magic, "RIFF") || has_id(magic, "RF64") || has_id(magic, "BW64"))) {
    return nullptr;
  }
  return WavParser(bytes, window, start, big_endian).open(limits);
}

}  // namespace fastio
