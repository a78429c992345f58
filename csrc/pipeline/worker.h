// What every stage of a job shares: the host, working memory and the clocks.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "pipeline/host.h"
#include "scratch.h"

namespace fastio {

struct StageSeconds {
  double open = 0, read = 0, decode = 0, resample = 0, augment = 0, features = 0, write = 0;

  void operator+=(const StageSeconds& other) {
    open += other.open, read += other.read, decode += other.decode, resample += other.resample;
    augment += other.augment, features += other.features, write += other.write;
  }
};

// Adds its lifetime to a total.
class Stopwatch {
 public:
  explicit Stopwatch(double& total_seconds) : total_seconds_(total_seconds) {}
  ~Stopwatch() { total_seconds_ += std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  double& total_seconds_;
  const Clock::time_point start_ = Clock::now();
};

struct Buffers {
  Scratch signal;   // the row's samples
  Scratch spare;    // where a step writes, to then exchange it with `signal`
  Scratch decoded;  // samples at their file's rate
  Scratch frames;   // features on their way to half precision

  void release_if_large() {
    for (Scratch* each : {&signal, &spare, &decoded, &frames}) each->release_if_large();
  }
};

inline float* reserve_floats(Scratch& scratch, int64_t count) {
  return static_cast<float*>(scratch.reserve(count * sizeof(float)));
}

struct Worker {
  Host host;
  std::vector<const ClipResampler*> resamplers;  // those known so far; they outlive the job
  Buffers buffers;
  StageSeconds seconds;
};

}  // namespace fastio
