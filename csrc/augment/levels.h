// Measures and changes the level of a clip, or mixes noise into it.
#pragma once

#include "audio/reader.h"
#include "augment/loops.h"

namespace fastio {

// Silence stays silent.
void set_peak(float* samples, int64_t count, double peak);

// By ITU-R BS.1770, with the two filters of its `weighting`. A clip below -70 LUFS stays as it is.
void set_loudness(float* samples, int64_t count, int sample_rate, const Biquad* weighting,
                  double lufs);

struct NoiseMix {
  double amplitude_ratio;  // of the noise over the clip
  // A noise that is too short is repeated from this part of it, or is added once at this part of
  // the clip. It is in [0, 1).
  double place;
  bool repeats;
};

void mix_noise(float* samples, int64_t count, const float* noise, int64_t noise_count, NoiseMix);

// From the first to the last frame within `top_db` of the loudest, as in librosa.effects.trim.
SampleSpan loud_span(const float* samples, int64_t count, int64_t frame_length, int64_t hop_length,
                     double top_db);

}  // namespace fastio
