// Stored samples to float32, and interleaved channels to the ones that the caller wants.
#pragma once

#include <cstdint>

namespace fastio {

enum class PcmType { kUnsigned, kSigned, kFloat, kALaw, kMuLaw };

struct PcmEncoding {
  PcmType type;
  int bytes;  // 1 for kUnsigned and the two laws, up to 8 for kSigned, 4 or 8 for kFloat
  bool big_endian;
};

struct PcmKernels {
  void (*convert)(PcmEncoding encoding, const uint8_t* in, int64_t count, float* out);
  // `channel` is as for AudioReader::read; with kAllChannels, rows are `out_stride` apart.
  void (*select)(const float* interleaved, int64_t samples, int channels, int channel, float* out,
                 int64_t out_stride);
  bool (*all_finite)(const float* values, int64_t count);
};

extern const PcmKernels kBaselinePcmKernels, kAvx2PcmKernels;

const PcmKernels& pcm_kernels();

void check_finite(const float* values, int64_t count);

}  // namespace fastio
