// Transforms of one row, with its random choices already made. Python plans them.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "audio/convolver.h"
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
  virtual void apply(Signal& signal, Worker& worker) const = 0;
};

// A compiled function and what it is given. Each array comes with its size.
struct KernelCall {
  using OnSamples = void (*)(float* samples, int64_t, const float* table, int64_t,
                             const double* settings, int64_t, uint64_t random_key);
  using OnFrames = void (*)(float* values, int64_t lines, int64_t columns, int64_t frames,
                            int64_t time_major, const double* settings, int64_t,
                            uint64_t random_key);

  uintptr_t address = 0;
  std::vector<double> settings;
  uint64_t random_key = 0;

  void run(Signal signal, const float* table, int64_t table_size) const;
  void run(const FrameRow& row) const;
};

class KernelStep : public WaveformStep {
 public:
  KernelStep(KernelCall call, const float* table, int64_t table_size)
      : call_(std::move(call)), table_(table), table_size_(table_size) {}
  void apply(Signal& signal, Worker&) const override { call_.run(signal, table_, table_size_); }

 private:
  KernelCall call_;
  const float* table_;
  int64_t table_size_;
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

// Calls a kernel with a stretch of noise as its table.
class NoiseStep : public WaveformStep {
 public:
  // `place` is in [0, 1), among the stretch's possible starts. Given `long_seconds`, the length of
  // a noise in one part, only the stretch is read and nothing is cached.
  NoiseStep(KernelCall call, SideRow noise, double place, double long_seconds)
      : call_(std::move(call)),
        noise_(std::move(noise)),
        place_(place),
        long_seconds_(long_seconds) {}
  void apply(Signal& signal, Worker& worker) const override;

 private:
  KernelCall call_;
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

// Changes one output's frames, by a kernel or else by a function of the host's.
struct FeatureStep {
  KernelCall call;
  Handle function = nullptr;

  void apply(const FrameRow& row, const Host& host) const;
};

}  // namespace fastio
