// Transforms of one row, with its random choices already made. Python plans them.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "audio/convolver.h"
#include "augment/codecs.h"
#include "augment/levels.h"
#include "augment/masks.h"
#include "pipeline/part.h"

namespace fastio {

// A row's samples. While steps run, they lie in the worker's `signal` buffer.
struct Signal {
  float* samples;
  int64_t count;
  int sample_rate;
};

class WaveformStep {
 public:
  virtual ~WaveformStep() = default;
  virtual int64_t length(int64_t samples) const { return samples; }
  // Of a step that does nothing but resample, and so can make a span alone.
  virtual const Conversion* conversion() const { return nullptr; }
  virtual void apply(Signal& signal, Worker& worker) const = 0;
};

class GainStep : public WaveformStep {
 public:
  // `sets_peak` makes `gain` the clip's peak.
  GainStep(double gain, bool sets_peak) : gain_(gain), sets_peak_(sets_peak) {}
  void apply(Signal& signal, Worker&) const override;

 private:
  double gain_;
  bool sets_peak_;
};

class LoudnessStep : public WaveformStep {
 public:
  LoudnessStep(double lufs, Biquad shelf, Biquad high_pass)
      : lufs_(lufs), weighting_{shelf, high_pass} {}
  void apply(Signal& signal, Worker&) const override;

 private:
  double lufs_;
  Biquad weighting_[2];
};

class WhiteNoiseStep : public WaveformStep {
 public:
  // The 65,536 `quantiles` of the noise's distribution outlive the step.
  WhiteNoiseStep(const float* quantiles, float gain, uint64_t random_key)
      : quantiles_(quantiles), gain_(gain), random_key_(random_key) {}
  void apply(Signal& signal, Worker&) const override;

 private:
  const float* quantiles_;
  float gain_;
  uint64_t random_key_;
};

class ClippingStep : public WaveformStep {
 public:
  explicit ClippingStep(double part_of_peak) : part_of_peak_(part_of_peak) {}
  void apply(Signal& signal, Worker&) const override;

 private:
  double part_of_peak_;
};

class LowPassStep : public WaveformStep {
 public:
  // `edge` is a part of the sample rate.
  explicit LowPassStep(double edge) : edge_(edge) {}
  void apply(Signal& signal, Worker& worker) const override;

 private:
  double edge_;
};

class CodecStep : public WaveformStep {
 public:
  // The conversions lead to the codec's rate and back.
  CodecStep(CodecSettings codec, Conversion there, Conversion back)
      : codec_(std::move(codec)), there_(there), back_(back) {}
  void apply(Signal& signal, Worker& worker) const override;

 private:
  CodecSettings codec_;
  Conversion there_, back_;
};

class HostStep : public WaveformStep {
 public:
  explicit HostStep(Handle function) : function_(function) {}
  void apply(Signal& signal, Worker& worker) const override;

 private:
  Handle function_;
};

class SpeedStep : public WaveformStep {
 public:
  explicit SpeedStep(Conversion conversion) : conversion_(conversion) {}
  int64_t length(int64_t samples) const override;
  const Conversion* conversion() const override { return &conversion_; }
  void apply(Signal& signal, Worker& worker) const override;

 private:
  Conversion conversion_;
};

// A noise's samples, or an impulse response's spectrum.
struct Sound {
  std::vector<float> samples;
  std::optional<Convolver> convolver;
  int64_t delay = 0;  // of the response's largest sample
};

// The sounds of one corpus at one rate, by row. Rows are drawn evenly, so nothing is gained by
// evicting one for another: it fills up and stays. Thread-safe and fork-safe.
class SoundCache {
 public:
  SoundCache(size_t rows, size_t max_bytes) : sounds_(rows), max_bytes_(max_bytes) {}
  ~SoundCache();

  const Sound* find(size_t row) const { return sounds_.at(row); }
  // Takes the sound over if there is room for it.
  void offer(size_t row, std::unique_ptr<Sound>& sound);
  size_t size_bytes() const { return size_bytes_; }

 private:
  std::vector<std::atomic<const Sound*>> sounds_;
  const size_t max_bytes_;
  std::atomic<size_t> size_bytes_{0};
};

// A row of a second corpus. It has no parts if the cache has it.
struct SideRow {
  std::shared_ptr<SoundCache> cache;
  size_t row;
  std::vector<Part> parts;
};

// It would spoil any row that drew it, so it is never skipped.
struct SideRowError : PartError {
  using PartError::PartError;
};

// Mixes in a stretch of a noise.
class NoiseStep : public WaveformStep {
 public:
  // `place` is in [0, 1), among the stretch's possible starts. Given `long_seconds`, the length of
  // a noise in one part, only the stretch is read and nothing is cached.
  NoiseStep(NoiseMix mix, SideRow noise, double place, double long_seconds)
      : mix_(mix), noise_(std::move(noise)), place_(place), long_seconds_(long_seconds) {}
  void apply(Signal& signal, Worker& worker) const override;

 private:
  NoiseMix mix_;
  SideRow noise_;
  double place_, long_seconds_;
};

// Keeps the clip's length.
class ReverbStep : public WaveformStep {
 public:
  // `aligns` keeps its timing too. `keeps_power` keeps its power, and otherwise the peak becomes 1.
  ReverbStep(SideRow response, bool aligns, bool keeps_power)
      : response_(std::move(response)), aligns_(aligns), keeps_power_(keeps_power) {}
  void apply(Signal& signal, Worker& worker) const override;

 private:
  SideRow response_;
  bool aligns_, keeps_power_;
};

// Changes one output's frames, by masks or else by a function of the host's.
struct FeatureStep {
  MaskSettings masks = {};
  uint64_t random_key = 0;
  Handle function = nullptr;

  void apply(const FrameRow& row, const Host& host) const;
};

}  // namespace fastio
