#include "features/front_end.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "error.h"
#include "simd_level.h"

namespace fastio {
namespace {

constexpr char kNotFinite[] = "it has NaN, infinite or enormous samples";

const Kernel& current_kernel() {
#if defined(__x86_64__)
  if (simd_level() == SimdLevel::kAvx512) return kAvx512Kernel;
  if (simd_level() == SimdLevel::kAvx2) return kAvx2Kernel;
#endif
  return kBaselineKernel;
}

template <typename Term>
double mean_of(const float* samples, int64_t count, Term term) {
  constexpr int kSums = 8;  // Independent sums let the compiler vectorise without reordering.
  double sums[kSums] = {};
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int j = 0; j < kSums; ++j) sums[j] += term(samples[i + j]);
  }
  for (; i < count; ++i) sums[0] += term(samples[i]);
  for (int j = 1; j < kSums; ++j) sums[0] += sums[j];
  return sums[0] / count;
}

// The shortest runs that hold all the weights of up to kGroupBands filters.
BandGroup find_bands(const float* filters, int count, int bins) {
  BandGroup group = {};
  for (int band = 0; band < count; ++band) {
    const float* filter = filters + int64_t{band} * bins;
    int first = 0, end = bins;
    while (first < bins && filter[first] == 0) ++first;
    while (end > first && filter[end - 1] == 0) --end;
    group.first_bins[band] = first;
    group.bin_count = std::max(group.bin_count, end - first);
  }
  for (int& first : group.first_bins) first = std::min(first, bins - group.bin_count);
  return group;
}

}  // namespace

FrontEnd::FrontEnd(const WaveformSettings& waveform, float pad_value)
    : waveform_(waveform), waveform_pad_value_(pad_value) {}

FrontEnd::FrontEnd(const WaveformSettings& waveform, const SpectrumSettings& spectrum,
                   int64_t frame_count_bias, const double* window, int frame_multiple,
                   const Stacking& stacking)
    : waveform_(waveform),
      frame_count_bias_(frame_count_bias),
      frame_multiple_(frame_multiple),
      stacking_(stacking) {
  plan_.spectrum = spectrum;
  plan_.prepares_frames = prepares_frames(spectrum);
  plan_.fft = fft_.emplace(spectrum, window).plan();
  plan_.rows = fft_->rows();
  if (spectrum.wide_fft) plan_.wide_fft = wide_fft_.emplace(spectrum, window).plan();
}

void FrontEnd::add_head(const HeadSettings& settings, const float* mel, const float* dct,
                        const float* statistics) {
  if (!fft_ || plan_.head_count == kMaxHeads) throw std::logic_error("no room for another head");
  if (settings.energy_first && !plan_.spectrum.measure_energy) {
    throw std::logic_error("the spectrum does not measure the energy that a head needs");
  }
  const int bins = plan_.spectrum.n_fft / 2 + 1;
  std::vector<BandGroup>& bands = bands_.emplace_back();
  std::vector<float>& weights = tables_.emplace_back();
  for (int first_band = 0; first_band < settings.mel_count; first_band += kGroupBands) {
    const float* filters = mel + int64_t{first_band} * bins;
    const int count = std::min(kGroupBands, settings.mel_count - first_band);
    const BandGroup group = bands.emplace_back(find_bands(filters, count, bins));
    for (int bin = 0; bin < group.bin_count; ++bin) {
      for (int i = 0; i < kGroupBands; ++i) {
        weights.push_back(i < count ? filters[i * bins + group.first_bins[i] + bin] : 0);
      }
    }
  }
  const int input_bins = settings.mel_count ? settings.mel_count : bins;
  const int output_bins = settings.cepstrum_count ? settings.cepstrum_count : input_bins;
  const auto& basis = tables_.emplace_back(dct, dct + settings.cepstrum_count * input_bins);
  HeadPlan& head = plan_.heads[plan_.head_count++];
  head = {settings, bands.data(), weights.data(), basis.data(), input_bins, output_bins, nullptr};

  const int values = output_bins * stacking_.frames;
  std::vector<float>& table = tables_.emplace_back(values, settings.mean);
  table.resize(2 * values, settings.inverse_std);
  if (statistics) std::copy_n(statistics, 2 * values, table.begin());
  if (stacking_.is_on()) {
    // The kernel writes plain frames to scratch memory, and the last steps follow the stacking.
    stacked_.push_back({output_bins, table.data(), settings.time_major, settings.pad_value});
    head.settings.time_major = true;
  } else if (statistics || settings.mean != 0 || settings.inverse_std != 1) {
    head.statistics = table.data();
  }
}

OutputShape FrontEnd::output_shape(int output) const {
  if (!fft_) return {0, false};
  const HeadPlan& head = plan_.heads[output];
  return {head.output_bins * stacking_.frames,
          stacking_.is_on() ? stacked_[output].time_major : head.settings.time_major};
}

int64_t FrontEnd::padded_count(int64_t samples) const {
  const int64_t multiple = std::max<int64_t>(waveform_.zero_pad_multiple, 1);
  const int64_t rounded = (samples + 2 * waveform_.zero_pad + multiple - 1) / multiple * multiple;
  return std::max(rounded, waveform_.min_samples);
}

// The kernel supplies zeros itself if they follow the clip and no step changes them.
bool FrontEnd::needs_padded_copy() const {
  const bool changes_zeros =
      waveform_.standardize_epsilon != 0 || plan_.spectrum.signal_preemphasis != 0;
  return waveform_.zero_pad > 0 || changes_zeros;
}

int64_t FrontEnd::spectrum_frame_count(int64_t samples) const {
  if (samples == 0) throw ClipError("it has no samples");
  int64_t padded = padded_count(samples);
  if (const int64_t fixed = waveform_.fixed_samples) {
    if (padded > fixed) {
      throw ClipError("its " + std::to_string(padded) + " samples exceed the fixed length of " +
                      std::to_string(fixed) + "; split the clip or leave it out");
    }
    padded = fixed;
  }
  if (!fft_) return padded;
  const int64_t hop = plan_.spectrum.hop_length, multiple = frame_multiple_;
  const int64_t fewest_frames = (stacking_.fewest_frames() + multiple - 1) / multiple * multiple;
  const int64_t fewest = fewest_frames * hop - frame_count_bias_;
  if (padded < fewest) {
    throw ClipError("it is too short: one frame needs " + std::to_string(fewest) +
                    " samples and it has " + std::to_string(padded));
  }
  return (padded + frame_count_bias_) / hop / multiple * multiple;
}

int64_t FrontEnd::frame_count(int64_t samples) const {
  return stacking_.stack_count(spectrum_frame_count(samples));
}

int64_t FrontEnd::sounding_frame_count(int64_t samples) const {
  const int64_t frames = stacking_.whole_count(spectrum_frame_count(samples));
  const int64_t hop = fft_ ? int64_t{plan_.spectrum.hop_length} * stacking_.stride : 1;
  return waveform_.fixed_samples ? std::min(frames, (samples + hop - 1) / hop) : frames;
}

// The frames that lie wholly in the zeros that the kernel supplies are all alike, so one is enough.
int64_t FrontEnd::distinct_frame_count(int64_t samples) const {
  const int64_t frames = spectrum_frame_count(samples);
  if (!fft_) return frames;
  const SpectrumSettings& spectrum = plan_.spectrum;
  const int64_t padded = needs_padded_copy() ? 0 : padded_count(samples);
  const bool reflection_is_silent =
      samples + spectrum.n_fft < std::max(padded, waveform_.fixed_samples);
  const bool counts_frames = std::any_of(plan_.heads, plan_.heads + plan_.head_count,
                                         [](const HeadPlan& h) { return h.settings.normalize; });
  if (!reflection_is_silent || counts_frames) return frames;
  const int64_t reach = std::max<int64_t>(samples + spectrum.left_pad, 0);
  return std::min(frames, (reach + spectrum.hop_length - 1) / spectrum.hop_length + 1);
}

KernelClip FrontEnd::describe_clip(const float* samples, int64_t count, Scratch& padded) const {
  const int64_t frames = spectrum_frame_count(count), distinct_frames = distinct_frame_count(count);
  const int64_t total = padded_count(count);
  if (total > count && needs_padded_copy()) {
    float* const copy = static_cast<float*>(padded.reserve(total * sizeof(float)));
    float* const end = std::copy_n(samples, count, std::fill_n(copy, waveform_.zero_pad, 0.0f));
    std::fill(end, copy + total, 0.0f);
    samples = copy, count = total;
  }
  double bias = 0, gain = waveform_.scale;
  if (waveform_.peak != 0) {
    const float peak = current_kernel().peak(samples, count);
    if (peak > 1e-30f) gain *= waveform_.peak / peak;
  } else if (waveform_.standardize_epsilon != 0) {
    bias = mean_of(samples, count, [](double x) { return x; });
    const auto squared = [bias](double x) { return (x - bias) * (x - bias); };
    gain /= std::sqrt(mean_of(samples, count, squared) + waveform_.standardize_epsilon);
  }
  return {samples,
          count,
          std::max(total, waveform_.fixed_samples),
          static_cast<float>(bias),
          static_cast<float>(gain),
          distinct_frames,
          frames};
}

void FrontEnd::write_waveform(const KernelClip& clip, HeadOutput output) const {
  const float bias = clip.bias, gain = clip.gain;
  float* const out = output.values;
  if (bias == 0 && gain == 1) {
    current_kernel().stream_copy(clip.samples, clip.sample_count, out);
  } else {
    std::transform(clip.samples, clip.samples + clip.sample_count, out,
                   [=](float sample) { return (sample - bias) * gain; });
  }
  std::fill(out + clip.sample_count, out + clip.frames, 0.0f);
  std::fill(out + clip.frames, out + output.width, waveform_pad_value_);
}

void FrontEnd::run_kernel(const KernelClip& clip, const HeadOutput* outputs) const {
  const Kernel& kernel = current_kernel();
  thread_local Scratch scratch;
  const bool is_finite = kernel.run(
      plan_, clip, outputs, scratch.reserve(kernel.scratch_bytes(plan_, clip.computed_frames)));
  scratch.release_if_large();
  if (!is_finite) throw ClipError(kNotFinite);
}

void FrontEnd::run_and_stack(const KernelClip& clip, const HeadOutput* outputs) const {
  thread_local Scratch scratch;
  int64_t bins = 0;
  for (const StackedOutput& head : stacked_) bins += head.bins;
  float* next = static_cast<float*>(scratch.reserve(bins * clip.frames * sizeof(float)));
  HeadOutput plain[kMaxHeads] = {};
  for (int index = 0; index < plan_.head_count; next += stacked_[index++].bins * clip.frames) {
    plain[index] = {next, clip.frames};
  }
  run_kernel(clip, plain);
  for (int index = 0; index < plan_.head_count; ++index) {
    write_stacks(stacking_, stacked_[index], plain[index].values, clip.frames, outputs[index]);
  }
  scratch.release_if_large();
}

void FrontEnd::compute(const float* samples, int64_t count, const HeadOutput* outputs) const {
  thread_local Scratch padded;
  const KernelClip clip = describe_clip(samples, count, padded);
  if (!fft_) {
    write_waveform(clip, outputs[0]);
  } else if (stacking_.is_on()) {
    run_and_stack(clip, outputs);
  } else {
    run_kernel(clip, outputs);
  }
  padded.release_if_large();
}

}  // namespace fastio
