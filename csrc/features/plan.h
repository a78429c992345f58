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

// The transform evaluates a frame, read as a polynomial, at the roots of unity. Each pass splits a
// remainder of that polynomial into `radix` shorter ones. A real remainder gives one real one and
// complex ones, of which half are mirror images and are never computed.

// A sample of the frame: where it is, in floats, and its window's weight.
template <typename Real>
struct Tap {
  int offset;
  Real weight;
};

// Butterflies over `radix` real values that lie `columns` apart. From `first_slot` on, the results
// are blocks of `columns` + 1 complex slots, whose spare one puts them in different cache sets:
// the real remainder, then one for each bin of the butterfly up to the middle one.
template <typename Real>
struct RealPass {
  int radix, columns, first_slot;
  const Twiddle<Real>* roots;  // [radix]
};

// Butterflies in place over `radix` complex slots that lie `stride` apart, in several groups.
template <typename Real>
struct ComplexPass {
  int radix, stride, group_count;
  const int* first_slots;         // [group_count]
  const Twiddle<Real>* twiddles;  // [group_count][radix - 1]
  const Twiddle<Real>* roots;     // [radix]
  const int* first_bins;          // [group_count] if the results are finished, or null
};

// For vectors of 4, 8 and 16 lanes.
constexpr int kVectorWidths = 3;

// The framings of most front ends have a first pass of their own.
enum class FixedShape { kNone, k400Hop160, k512Window400Hop160, k1024Hop256 };

template <typename Real>
struct FftPlan {
  FixedShape shape;
  int n_fft;
  int slot_count;  // the last `largest_radix` are spare
  int largest_radix;
  const Tap<Real>* taps[kVectorWidths];  // [columns][radix] of the first pass
  int real_pass_count, complex_pass_count;
  const RealPass<Real>* real_passes;
  const ComplexPass<Real>* complex_passes;
};

// A tile's samples, transposed once for all the frames that share them: row j holds samples j,
// j + hop, j + 2 hop and so on, so sample s of every frame is one load, s / hop into row s % hop.
struct SampleRows {
  int count;  // a multiple of 4
  int vectors[kVectorWidths];
  // Rows move on to the next tile four at a time: `quads_ahead` times before the first pass, and
  // then once for each of its columns, which hides their cache misses behind its arithmetic.
  const int* quad_order;  // [count / 4], each a first row
  int quads_ahead;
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
  double frame_preemphasis;
  bool remove_dc;
  bool measure_energy;
  bool wide_fft;
  bool take_root;
  float power_epsilon;
};

// Neighbouring mel filters, summed side by side over runs of equally many bins.
constexpr int kGroupBands = 4;
struct BandGroup {
  int first_bins[kGroupBands], bin_count;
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
  float normalize_epsilon, variance_epsilon;  // outside and inside the root
  float mean, inverse_std;
  bool time_major;
  float pad_value;
};

struct HeadPlan {
  HeadSettings settings;
  const BandGroup* band_groups;
  const float* mel_weights;  // for each group, [bin_count][kGroupBands]
  const float* dct;          // [cepstrum_count][input_bins]
  int input_bins;            // before the cepstrum
  int output_bins;
  const float* statistics;  // [2][output_bins]: means and inverse deviations; or null
};

constexpr int kMaxHeads = 8;

struct KernelPlan {
  SpectrumSettings spectrum;
  SampleRows rows;
  bool prepares_frames;  // The taps then read one vector for each sample, and not the rows.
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
  bool stays_in_cache = false;  // It is small and will be read next, so it is not streamed.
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
