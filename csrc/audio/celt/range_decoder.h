// The range decoder of RFC 6716, section 4.1, and the raw bits at the frame's other end.
#pragma once

#include "audio/celt/kernels.h"
#include "features/vector.h"

namespace fastio::celt {
namespace {

FASTIO_INLINE int bit_length(uint32_t nonzero) { return 32 - __builtin_clz(nonzero); }

// Both ends of a frame read on into zeros.
struct PaddedFrame {
  static constexpr int kPaddingBytes = 8;
  uint8_t bytes[kMaxFrameBytes + 2 * kPaddingBytes];

  const uint8_t* fill(const CodedFrame& frame) {
    __builtin_memset(bytes, 0, kPaddingBytes);
    __builtin_memcpy(bytes + kPaddingBytes, frame.data, frame.size_bytes);
    __builtin_memset(bytes + kPaddingBytes + frame.size_bytes, 0, kPaddingBytes);
    return bytes + kPaddingBytes;
  }
};

class RangeDecoder {
 public:
  RangeDecoder(const Tables& tables, const CodedFrame& frame, PaddedFrame& copy)
      : eighth_limits_(tables.eighth_limits),
        data_(copy.fill(frame)),
        size_bits_(8 * frame.size_bytes),
        value_(127 - (data_[0] >> 1)) {
    refill();
  }

  uint32_t range() const { return range_; }
  FASTIO_INLINE int bits_left() const { return whole_bits_left() + bit_length(range_); }
  FASTIO_INLINE int eighths_left() const {
    const int zeros = __builtin_clz(range_);
    const uint32_t mantissa = range_ << zeros >> 16, guess = mantissa >> 12 & 7;
    return 8 * (whole_bits_left() + 32 - zeros) + guess + (mantissa > eighth_limits_[guess]);
  }

  // A symbol is read in two steps: find where in `total` it lies, then take its interval.
  FASTIO_INLINE uint32_t find(uint32_t total) {
    unit_ = range_ / total;
    return total - smaller(value_ / unit_ + 1, total);
  }

  FASTIO_INLINE void take(uint32_t low, uint32_t width, uint32_t total) {
    const uint32_t above = unit_ * (total - low - width);
    value_ -= above;
    // The first symbol also gets what the division left over.
    range_ = unit_ * width + ((range_ - unit_ * total) & -uint32_t(low == 0));
    refill();
  }

  // True with a chance of 2^-rarity.
  FASTIO_INLINE bool flag(int rarity) {
    const uint32_t share = range_ >> rarity;
    const bool is_set = value_ < share;
    value_ -= is_set ? 0 : share;
    range_ = is_set ? share : range_ - share;
    refill();
    return is_set;
  }

  FASTIO_INLINE int symbol(const uint8_t* chances, uint32_t total) {
    const uint32_t place = find(total);
    uint32_t found = 0, low = 0;
    while (low + chances[found] <= place) low += chances[found++];
    take(low, chances[found], total);
    return found;
  }

  FASTIO_INLINE uint32_t raw_bits(int count) {
    const uint64_t word = word_at(larger(size_bits_ - (raw_bits_ & ~7), 0) / 8 - 8);
    const uint32_t bits = word >> (raw_bits_ & 7) & ((uint64_t{1} << count) - 1);
    raw_bits_ += count;
    return bits;
  }

  // One of `choices`, at least two, that are equally likely. Only its top byte is range coded.
  FASTIO_INLINE uint32_t uniform(uint32_t choices) {
    const uint32_t last = choices - 1;
    const int low_bits = bit_length(last | 255) - 8;
    const uint32_t total = (last >> low_bits) + 1, top = find(total);
    take(top, 1, total);
    return smaller(top << low_bits | raw_bits(low_bits), last);
  }

 private:
  FASTIO_INLINE int whole_bits_left() const { return size_bits_ - 9 - coded_bits_ - raw_bits_; }

  FASTIO_INLINE uint64_t word_at(int byte) const {
    uint64_t word;
    __builtin_memcpy(&word, data_ + byte, sizeof word);
    return __builtin_bswap64(word);
  }

  // Takes in as many bytes as bring the range over 2^23, without a branch. They lie seven bits off
  // the frame's own.
  FASTIO_INLINE void refill() {
    const int bits = (__builtin_clz(range_ - 1) - 1) & ~7;
    const uint32_t next = ~word_at(uint32_t(smaller(coded_bits_, size_bits_)) / 8) >> 25;
    value_ = (uint64_t{value_} << 32 | next) << bits >> 32;
    range_ <<= bits;
    coded_bits_ += bits;
  }

  const uint16_t* eighth_limits_;
  const uint8_t* data_;
  int size_bits_, coded_bits_ = 0, raw_bits_ = 0;
  uint32_t range_ = 128, value_, unit_ = 0;
};

}  // namespace
}  // namespace fastio::celt
