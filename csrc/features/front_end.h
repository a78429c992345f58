// One waveform stage and spectrum, and the outputs that are computed from it.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "features/fft_tables.h"
#include "features/plan.h"

namespace fastio {

// Zero turns a step off.
struct WaveformSettings {
  double scale;
  double peak;
  double standardize_epsilon;
  int64_t fixed_samples;
};

struct OutputShape {
  int bins;  // 0 for a waveform
  bool time_major;
};

// Immutable once its heads are added; compute may then run on many threads at once.
class FrontEnd {
 public:
  // The one output is the waveform itself.
  FrontEnd(const WaveformSettings& waveform, float pad_value);
  // A clip of L samples has (L + frame_count_bias) / hop_length frames.
  FrontEnd(const WaveformSettings& waveform, const SpectrumSettings& spectrum,
           int64_t frame_count_bias, const double* window);
  FrontEnd(const FrontEnd&) = delete;

  // `mel` is [mel_count][n_fft / 2 + 1] and `dct` is [cepstrum_count][its input's bins].
  void add_head(const HeadSettings& settings, const float* mel, const float* dct);

  int output_count() const { return fft_ ? plan_.head_count : 1; }
  OutputShape output_shape(int output) const;
  // Frames written for a clip. Throws ClipError if it is too short or too long.
  int64_t frame_count(int64_t samples) const;
  // Those of them that stand for the clip rather than for the zeros up to a fixed length.
  int64_t sounding_frame_count(int64_t samples) const;

  // Throws ClipError if a spectrum is not finite.
  void compute(const float* samples, int64_t count, const HeadOutput* outputs) const;

 private:
  KernelClip describe_clip(const float* samples, int64_t count) const;
  int64_t distinct_frame_count(int64_t samples) const;
  void write_waveform(const KernelClip& clip, HeadOutput output) const;

  WaveformSettings waveform_;
  float waveform_pad_value_ = 0;
  int64_t frame_count_bias_ = 0;
  std::optional<FftTables<float>> fft_;
  std::optional<FftTables<double>> wide_fft_;
  std::deque<std::vector<float>> tables_;
  std::deque<std::vector<BandGroup>> bands_;
  KernelPlan plan_ = {};
};

}  // namespace fastio
