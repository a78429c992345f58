// Reads a FLAC frame's bits. Internal linkage keeps each instruction set's build apart.
#pragma once

#include <cstdint>
#include <cstring>

#include "features/vector.h"

namespace fastio::flac {
namespace {

typedef uint32_t Lanes __attribute__((vector_size(sizeof(Vec))));

inline uint64_t leading_zeros(uint64_t bits) {
#if defined(__LZCNT__)
  return __builtin_ia32_lzcnt_u64(bits);
#elif defined(__x86_64__)
  return __builtin_clzll(bits | 1);  // no code with 63 zeros is ever wholly on hand
#else
  return bits ? __builtin_clzll(bits) : 64;
#endif
}

// Past the end it yields zeros, and `ran_out` turns true. Needs kInputPaddingBytes of zeros.
class BitReader {
 public:
  BitReader(const uint8_t* bytes, int64_t count) : next_(bytes), end_(bytes + count) {}

  bool ran_out() const { return aligned_position() > end_; }
  const uint8_t* aligned_position() const { return next_ - (on_hand_ >> 3); }

  // Up to 56 bits.
  uint64_t read(int bits) {
    refill_within_padding();
    const uint64_t value = window_ >> 1 >> (63 - bits);
    skip(bits);
    return value;
  }

  int64_t read_signed(int bits) {
    const int64_t sign = (uint64_t{1} << bits) >> 1;
    return (static_cast<int64_t>(read(bits)) ^ sign) - sign;
  }

  uint32_t read_unary() {
    for (uint32_t zeros = 0;;) {
      refill_within_padding();
      const int run = leading_zeros(window_);
      if (run < on_hand_) {
        skip(run + 1);
        return zeros + run;
      }
      zeros += on_hand_;
      skip(on_hand_);
      if (ran_out()) return zeros;
    }
  }

  // Rice codes with `k` low bits. The values stay zigzag-coded.
  FASTIO_INLINE void read_rice(int k, int count, uint32_t* out) {
    while (count > 0) {
      const int batch = count < kRiceBatch ? count : kRiceBatch;
      // As many codes to a refill as nearly always fit in its 56 bits.
      int done = k <= 10   ? read_rice_groups<4>(k, batch, out)
                 : k <= 15 ? read_rice_groups<3>(k, batch, out)
                           : read_rice_groups<2>(k, batch, out);
      if (done < batch) {
        if (ran_out()) return;
        const uint32_t high = read_unary();
        out[done++] = high << k | read(k);
      }
      out += done;
      count -= done;
    }
  }

 private:
  // The load's address is known a refill ahead, which keeps it off the critical path.
  void refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof word);
    window_ |= __builtin_bswap64(word) >> on_hand_;
    next_ += (63 ^ on_hand_) >> 3;
    on_hand_ |= 56;
  }

  void refill_within_padding() {
    if (next_ > end_ + 16) next_ = end_ + 16;
    refill();
  }

  void skip(int bits) {
    window_ <<= bits;
    on_hand_ -= bits;
  }

  // Reads up to `count` codes, kCodes to a refill, and returns how many. It stops before a group
  // that outruns the bits on hand, as any group in the padding does.
  //
  // Where a code starts depends on the one before, so the serial loop only finds the starts, in
  // two dependent instructions a code. Vectors then put the values together.
  template <int kCodes>
  FASTIO_INLINE int64_t read_rice_groups(int64_t k, int64_t count, uint32_t* out) {
    const int64_t fixed_bits = k + 1;
    // With this many bits left over, no code in the group was longer than 32.
    const int64_t floor = 31 - (kCodes - 1) * fixed_bits, min_left = floor > 0 ? floor : 0;
    uint32_t codes[kRiceBatch];
    int64_t done = 0;
    for (; done <= count - kCodes; done += kCodes) {
      refill();
      uint64_t window = window_;
      int64_t left = on_hand_ - kCodes * fixed_bits;
#pragma GCC unroll 8
      for (int i = 0; i < kCodes; ++i) {
        const uint64_t zeros = leading_zeros(window);
        codes[done + i] = window >> 32;
        out[done + i] = zeros;
        window = window << fixed_bits << (zeros & 63);
        left -= zeros;
        asm volatile("" : "+r"(left) : : "memory");  // keeps the compiler from packing the stores
      }
      if (__builtin_expect(left < min_left, 0)) break;
      window_ = window;
      on_hand_ = left;
    }
    for (int64_t i = 0; i < done; i += kLanes) {
      Lanes zeros, code;
      std::memcpy(&zeros, out + i, sizeof zeros);
      std::memcpy(&code, codes + i, sizeof code);
      const Lanes value = (code << (zeros & 31) >> int(31 - k)) + ((zeros - 1) << int(k));
      std::memcpy(out + i, &value, sizeof value);
    }
    return done;
  }

  static constexpr int kRiceBatch = 256;

  uint64_t window_ = 0;  // the next bits, from the top down
  int64_t on_hand_ = 0;  // how many of them count
  const uint8_t* next_;
  const uint8_t* end_;
};

}  // namespace
}  // namespace fastio::flac
