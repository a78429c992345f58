// What the kernel is told. Plain data only: the kernel is compiled once per instruction set, and
// an inline function shared between those builds could be linked from the wrong one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastio {

// Real is float, or double for front ends whose own code transforms in float64.
template <typename Real>
struct Twiddle {
  Real re, im;
};

// One decimation-in-frequency pass: butterflies over `radix` points that lie `stride` apart.
template <typename Real>
struct FftPass {
  int radix;
  int stride;
  const Twiddle<Real>* twiddles;  // [stride][radix - 1]
  const Twiddle<Real>* roots;     // [radix]
};

// Two points of the half-size complex transform, which give bins `bin` and n_fft / 2 - `bin`.
template <typename Real>
struct BinPair {
  int slot, mirror_slot, bin;
  Twiddle<Real> twiddle;
};

// The first pass splits the points into `radix` blocks, which later passes finish one at a time.
template <typename Real>
struct FftPlan {
  int points;               // n_fft / 2
  const Real* half_window;  // halved for the real transform, then zeros up to n_fft + 4
  int pass_count;
  const FftPass<Real>* passes;
  int block_slots;  // a block's points plus one, so that blocks fall in different cache sets
  const BinPair<Real>* pairs;  // grouped by the blocks b and radix - b that they read
  const int* group_ends;       // [radix / 2 + 1]
};

enum class Edge { kZero, kReflect, kSymmetric };

// Frame t starts at sample t * hop_length - left_pad.
struct SpectrumSettings {
  int n_fft;
  int window_length;
  int hop_length;
  int left_pad;
  Edge edge;
  float signal_preemphasis;
  float frame_preemphasis;
  bool remove_dc;
  bool measure_energy;
  bool wide_fft;
  bool take_root;
  float power_epsilon;
};

// A mel filter's run of bins. The count is even; weights follow one another band by band.
struct Band {
  int first_bin, bin_count;
};

// The steps from a spectrum to one output, in order. Zero turns a step off.
struct HeadSettings {
  int mel_count;
  float log_scale, log_add, log_floor;
  float dynamic_range;
  int cepstrum_count;
  bool energy_first;
  float energy_floor;
  bool normalize;
  float normalize_epsilon;
  float mean, inverse_std;
  bool time_major;
  float pad_value;
};

struct HeadPlan {
  HeadSettings settings;
  const Band* bands;
  const float* mel_weights;
  const float* dct;  // [cepstrum_count][input_bins]
  int input_bins;    // before the cepstrum
  int output_bins;
};

constexpr int kMaxHeads = 8;

struct KernelPlan {
  SpectrumSettings spectrum;
  FftPlan<float> fft;
  FftPlan<double> wide_fft;
  int head_count;
  HeadPlan heads[kMaxHeads];
};

// The kernel sees (sample - bias) * gain, then zeros up to padded_samples.
struct KernelClip {
  const float* samples;
  int64_t sample_count;
  int64_t padded_samples;
  float bias, gain;
  int64_t computed_frames;  // later frames repeat the last of these
  int64_t frames;
};

// One row of a batch: [bins][width], or [width][bins] if time-major. Padding is written too.
struct HeadOutput {
  float* values;
  int64_t width;
};

struct Kernel {
  size_t (*scratch_bytes)(const KernelPlan&, int64_t computed_frames);
  // `scratch` is aligned to a cache line. Returns whether the spectrum was finite, since the
  // logarithm would hide a NaN.
  bool (*run)(const KernelPlan&, const KernelClip&, const HeadOutput* outputs, void* scratch);
  // Copies past the cache, for data that this core will not read again.
  void (*stream_copy)(const float* from, int64_t count, float* to);
  // The largest magnitude, or NaN if there is one.
  float (*peak)(const float* samples, int64_t count);
};

extern const Kernel kBaselineKernel, kAvx2Kernel, kAvx512Kernel;

}  // namespace fastio
