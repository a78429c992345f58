// Opus: spans that are all CELT go to audio/celt, others to a libopus that is found at run time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "audio/codec/codec.h"

namespace fastio {

// Uses the library at `path`, a name as dlopen takes it, from now on. Returns its version, or
// nothing if it cannot be loaded; then Opus has no native decoder.
std::string use_libopus(const std::string& path);

bool has_libopus();

// The packets of one unbroken span of a stream, from any container. Needs has_libopus().
class OpusSpan {
 public:
  // `sample_rate` is one of kOpusRates.
  OpusSpan(const Codec& head, int sample_rate) : head_(head), sample_rate_(sample_rate) {}

  // Copies the next packet. An empty one is ignored.
  void add(std::string_view packet);
  // Writes the `count` samples that follow the first `skip`, with the header's gain. `channel` is
  // as for AudioReader::read; with kAllChannels, rows are `out_stride` apart.
  void decode(int64_t skip, int64_t count, int channel, float* out, int64_t out_stride) const;

 private:
  // False, with nothing written, unless it is one mono or stereo stream of sound CELT packets.
  bool decode_as_celt(int64_t skip, int64_t count, int channel, float* out,
                      int64_t out_stride) const;

  Codec head_;
  int sample_rate_;
  std::string bytes_;
  std::vector<size_t> packet_ends_;
};

}  // namespace fastio
