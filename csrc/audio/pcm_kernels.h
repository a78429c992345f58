// Loops written for the auto-vectoriser, compiled once per instruction set. They have internal
// linkage and call no library templates, so that the linker cannot mix the builds.
#pragma once

#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "audio/pcm.h"
#include "audio/reader.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fastio needs a little-endian CPU");

namespace fastio {
namespace {

// The stored bytes in the top of an integer, so that one scale serves every width.
template <typename Unsigned>
Unsigned load_top_aligned(const uint8_t* in, int bytes, bool big_endian) {
  Unsigned value = 0;
  for (int i = 0; i < bytes; ++i) {
    value |= Unsigned{in[big_endian ? i : bytes - 1 - i]} << (8 * (sizeof value - 1 - i));
  }
  return value;
}

template <typename Stored>
void convert_native(const uint8_t* __restrict in, int64_t count, float scale,
                    float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, in + i * sizeof value, sizeof value);
    out[i] = static_cast<float>(value) * scale;
  }
}

template <int kBytes, typename Decode>
void convert_each(const uint8_t* __restrict in, int64_t count, float* __restrict out,
                  Decode decode) {
  for (int64_t i = 0; i < count; ++i) out[i] = decode(in + i * kBytes);
}

// Compilers find no good shuffle for three bytes by themselves.
template <bool kBigEndian>
void convert_24(const uint8_t* in, int64_t count, float* out) {
  int64_t done = 0;
#if defined(__AVX2__)
  // Each half is read as sixteen bytes, of which it uses twelve.
  const __m256i order = _mm256_broadcastsi128_si256(
      kBigEndian ? _mm_setr_epi8(-1, 2, 1, 0, -1, 5, 4, 3, -1, 8, 7, 6, -1, 11, 10, 9)
                 : _mm_setr_epi8(-1, 0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11));
  for (; done + 10 <= count; done += 8) {
    const auto half = [&](int first) {
      return reinterpret_cast<const __m128i*>(in + 3 * (done + first));
    };
    const __m256i values = _mm256_shuffle_epi8(_mm256_loadu2_m128i(half(4), half(0)), order);
    _mm256_storeu_ps(out + done, _mm256_cvtepi32_ps(values) * 0x1p-31f);
  }
#endif
  convert_each<3>(in + 3 * done, count - done, out + done, [](const uint8_t* sample) {
    return static_cast<int32_t>(load_top_aligned<uint32_t>(sample, 3, kBigEndian)) * 0x1p-31f;
  });
}

void convert_signed(PcmEncoding encoding, const uint8_t* in, int64_t count, float* out) {
  const int bytes = encoding.bytes;
  if (!encoding.big_endian) {
    if (bytes == 2) return convert_native<int16_t>(in, count, 0x1p-15f, out);
    if (bytes == 4) return convert_native<int32_t>(in, count, 0x1p-31f, out);
  }
  if (encoding.big_endian && bytes == 2) {
    return convert_each<2>(in, count, out, [](const uint8_t* sample) {
      uint16_t stored;
      std::memcpy(&stored, sample, sizeof stored);
      return static_cast<int16_t>(stored << 8 | stored >> 8) * 0x1p-15f;
    });
  }
  if (bytes == 3)
    return (encoding.big_endian ? convert_24<true> : convert_24<false>)(in, count, out);
  for (int64_t i = 0; i < count; ++i) {
    const auto value = load_top_aligned<uint64_t>(in + i * bytes, bytes, encoding.big_endian);
    out[i] = static_cast<int64_t>(value) * 0x1p-63f;
  }
}

template <typename Real, typename Unsigned>
void convert_real(bool big_endian, const uint8_t* in, int64_t count, float* out) {
  if (!big_endian) return convert_native<Real>(in, count, 1.0f, out);
  convert_each<sizeof(Real)>(in, count, out, [](const uint8_t* sample) {
    const auto bits = load_top_aligned<Unsigned>(sample, sizeof(Real), true);
    Real value;
    std::memcpy(&value, &bits, sizeof value);
    return static_cast<float>(value);
  });
}

// ITU-T G.711: a sign, a 3-bit exponent and a 4-bit mantissa, with some bits inverted.
float decode_a_law(uint8_t stored) {
  const int code = stored ^ 0x55, exponent = code >> 4 & 7, mantissa = (code & 15) * 16 + 8;
  const int magnitude = exponent ? (mantissa + 256) << exponent >> 1 : mantissa;
  return (code & 0x80 ? magnitude : -magnitude) * 0x1p-15f;
}

float decode_mu_law(uint8_t stored) {
  const int code = stored ^ 0xFF, magnitude = (((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132;
  return (code & 0x80 ? -magnitude : magnitude) * 0x1p-15f;
}

void convert(PcmEncoding encoding, const uint8_t* in, int64_t count, float* out) {
  switch (encoding.type) {
    case PcmType::kSigned:
      return convert_signed(encoding, in, count, out);
    case PcmType::kFloat:
      if (encoding.bytes == 4) {
        return convert_real<float, uint32_t>(encoding.big_endian, in, count, out);
      }
      return convert_real<double, uint64_t>(encoding.big_endian, in, count, out);
    case PcmType::kUnsigned:
      return convert_each<1>(in, count, out, [](auto code) { return (*code - 128) * 0x1p-7f; });
    case PcmType::kALaw:
      return convert_each<1>(in, count, out, [](auto code) { return decode_a_law(*code); });
    case PcmType::kMuLaw:
      return convert_each<1>(in, count, out, [](auto code) { return decode_mu_law(*code); });
  }
}

// kChannels is 0 where the count is only known at run time.
template <int kChannels>
void select_one(const float* __restrict in, int64_t samples, int channels, int channel,
                float* __restrict out) {
  if (kChannels) channels = kChannels;
  if (channel != kChannelMean) {
    for (int64_t i = 0; i < samples; ++i) out[i] = in[i * channels + channel];
    return;
  }
  for (int64_t i = 0; i < samples; ++i) {
    float sum = in[i * channels];
    for (int other = 1; other < channels; ++other) sum += in[i * channels + other];
    out[i] = sum / channels;
  }
}

void select_channels(const float* in, int64_t samples, int channels, int channel, float* out,
                     int64_t out_stride) {
  const auto select = channels == 2 ? select_one<2> : select_one<0>;
  if (channel != kAllChannels) return select(in, samples, channels, channel, out);
  for (int row = 0; row < channels; ++row) {
    select(in, samples, channels, row, out + row * out_stride);
  }
}

bool all_finite(const float* values, int64_t count) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t any_bad = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    any_bad |= (bits & kExponent) == kExponent;
  }
  return !any_bad;
}

constexpr PcmKernels kThisLevel{convert, select_channels, all_finite};

}  // namespace
}  // namespace fastio
