// A clip in one of the formats that only FFmpeg reads, such as WMA, WavPack, AMR or ALAC.
#pragma once

#include <memory>
#include <vector>

#include "audio/ffmpeg/stream.h"

namespace fastio::ffmpeg {

// It is no AudioReader, since only decoding all of it would give its exact length. A pause in the
// timestamps is silence, as in a player, so that later times keep their meaning.
class Clip {
 public:
  // Null if FFmpeg is missing.
  static std::unique_ptr<Clip> open(const AudioSource& source, const AudioLimits& limits);
  Clip(const Library& av, const AudioSource& source, const AudioLimits& limits);

  // The samples may be off by the codec's padding.
  AudioInfo info() const { return info_; }
  // Interleaved. A span up to info().samples gives all that there is, which may be more or less.
  std::vector<float> read(SampleSpan span) const;

 private:
  struct Cursor {
    std::unique_ptr<Stream> stream;
    const AVFrame* frame;
    int64_t position;  // of the frame's first sample
  };

  std::unique_ptr<Stream> open_stream() const;
  double measure_seconds();
  int64_t position_of(const AVFrame& frame) const;
  Cursor seek(int64_t first) const;

  const Library& av_;
  const ByteSource bytes_;
  const AudioLimits limits_;
  const bool is_named_flac_;
  AudioInfo info_{};
  double tick_seconds_ = 0;
  int64_t origin_ = 0;  // the first timestamp
  int first_frame_samples_ = 0;
  int step_samples_ = 0;      // of which later frames have multiples
  bool has_timeline_ = true;  // Otherwise only counting from the start gives a frame's place.
  bool states_length_ = false;
};

}  // namespace fastio::ffmpeg
