// One waveform stage and spectrum, and the outputs that are computed from it.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "features/fft_tables.h"
#include "features/plan.h"
#include "features/stacking.h"
#include "scratch.h"

namespace fastio {

// Zero turns a step off.
struct WaveformSettings {
  double scale;
  double peak;
  double standardize_epsilon;
  int64_t fixed_samples;
  // Before all else, zeros go on each side, and then on the right up to a multiple and a minimum.
  int64_t zero_pad, zero_pad_multiple, min_samples = 0;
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
  // A clip of L samples has (L + frame_count_bias) / hop_length frames, which are cut to a multiple
  // of `frame_multiple` and then stacked.
  FrontEnd(const WaveformSettings& waveform, const SpectrumSettings& spectrum,
           int64_t frame_count_bias, const double* window, int frame_multiple = 1,
           const Stacking& stacking = {});
  FrontEnd(const FrontEnd&) = delete;

  // `mel` is [mel_count][n_fft / 2 + 1] and `dct` is [cepstrum_count][its input's bins].
  // `statistics` is [2][the output's bins]: means and inverse deviations, in place of the
  // settings'.
  void add_head(const HeadSettings& settings, const float* mel, const float* dct,
                const float* statistics = nullptr);

  int output_count() const { return fft_ ? plan_.head_count : 1; }
  OutputShape output_shape(int output) const;
  // Frames written for a clip. Throws ClipError if it is too short or too long.
  int64_t frame_count(int64_t samples) const;
  // Those of them that stand for the clip rather than for zeros that fill a length or a stack.
  int64_t sounding_frame_count(int64_t samples) const;

  // Throws ClipError if a spectrum is not finite.
  void compute(const float* samples, int64_t count, const HeadOutput* outputs) const;

 private:
  KernelClip describe_clip(const float* samples, int64_t count, Scratch& padded) const;
  int64_t padded_count(int64_t samples) const;
  bool needs_padded_copy() const;
  int64_t spectrum_frame_count(int64_t samples) const;
  int64_t distinct_frame_count(int64_t samples) const;
  void run_kernel(const KernelClip& clip, const HeadOutput* outputs) const;
  void run_and_stack(const KernelClip& clip, const HeadOutput* outputs) const;
  void write_waveform(const KernelClip& clip, HeadOutput output) const;

  WaveformSettings waveform_;
  float waveform_pad_value_ = 0;
  int64_t frame_count_bias_ = 0;
  int frame_multiple_ = 1;
  Stacking stacking_;
  std::vector<StackedOutput> stacked_;
  std::optional<FftTables<float>> fft_;
  std::optional<FftTables<double>> wide_fft_;
  std::deque<std::vector<float>> tables_;
  std::deque<std::vector<BandGroup>> bands_;
  KernelPlan plan_ = {};
};

}  // namespace fastio
