// From a tile's samples to its power or magnitude spectrum.
#pragma once

#include "features/fft.h"
#include "features/framing.h"

namespace fastio {
namespace {

template <bool TakesRoot>
struct StoreBins {
  Vec* spectrum;

  FASTIO_INLINE StoreBins from(int64_t bin) const { return {spectrum + bin}; }
  FASTIO_INLINE void operator()(int64_t bin, Vec power) const {
    spectrum[bin] = TakesRoot ? square_root(power) : power;
  }
};

struct StoreHalfOfLanes {
  HalfVec* spectrum;

  FASTIO_INLINE StoreHalfOfLanes from(int64_t bin) const { return {spectrum + 2 * bin}; }
  FASTIO_INLINE void operator()(int64_t bin, WideVec power) const {
    spectrum[2 * bin] = __builtin_convertvector(power, HalfVec);
  }
};

// prepare_frames for half of the lanes, without the rounding that would fill a frame's quiet bins.
void prepare_wide_frames(const KernelPlan& plan, const float* rows, Vec* __restrict frames) {
  const SpectrumSettings& settings = plan.spectrum;
  const int length = settings.window_length, row_floats = plan.rows.vectors[kWidthIndex] * kLanes;
  const auto each_sample = [&](auto use) FASTIO_INLINE_LAMBDA {
    for (int first = 0, shift = 0; first < length; first += settings.hop_length, ++shift) {
      for (int j = 0, count = smaller(settings.hop_length, length - first); j < count; ++j) {
        HalfVec narrow;
        __builtin_memcpy(&narrow, rows + int64_t{j} * row_floats + shift, sizeof narrow);
        use(first + j, __builtin_convertvector(narrow, WideVec));
      }
    }
  };
  WideVec mean = {}, previous = {};
  if (settings.remove_dc) each_sample([&](int, WideVec sample) { mean += sample; });
  mean /= static_cast<double>(length);
  const double preemphasis = settings.frame_preemphasis;
  each_sample([&](int i, WideVec sample) {
    sample -= mean;
    const WideVec emphasised = sample - preemphasis * (i ? previous : sample);
    __builtin_memcpy(frames + i, &emphasised, sizeof emphasised);
    previous = sample;
  });
}

void wide_spectrum(const KernelPlan& plan, const Vec* rows, Vec* frames, Vec* slots,
                   Vec* spectrum) {
  for (int half = 0; half < 2; ++half) {
    const float* samples = reinterpret_cast<const float*>(rows) + half * kLanes / 2;
    if (plan.prepares_frames) {
      prepare_wide_frames(plan, samples, frames);
      samples = reinterpret_cast<const float*>(frames);
    }
    const StoreHalfOfLanes store_half = {reinterpret_cast<HalfVec*>(spectrum) + half};
    transform_frames<double>(plan.wide_fft, samples, RowFeed{}, plan.spectrum.power_epsilon, slots,
                             store_half, plan.prepares_frames);
  }
  if (!plan.spectrum.take_root) return;
  for (int bin = 0; 2 * bin <= plan.spectrum.n_fft; ++bin) {
    spectrum[bin] = square_root(spectrum[bin]);
  }
}

// `frames` and `slots` are scratch. Returns the frames' energy if it is measured.
Vec compute_spectrum(const KernelPlan& plan, const RowFeed& feed, Vec* frames, Vec* slots,
                     Vec* spectrum) {
  const SpectrumSettings& settings = plan.spectrum;
  const bool is_prepared = settings.wide_fft ? settings.measure_energy : plan.prepares_frames;
  const Vec energy = is_prepared ? prepare_frames(plan, feed.rows, frames) : Vec{};
  const float* const samples =
      reinterpret_cast<const float*>(plan.prepares_frames ? frames : feed.rows);
  if (settings.wide_fft) {
    wide_spectrum(plan, feed.rows, frames, slots, spectrum);
  } else if (settings.take_root) {
    transform_frames(plan.fft, samples, feed, settings.power_epsilon, slots,
                     StoreBins<true>{spectrum});
  } else {
    transform_frames(plan.fft, samples, feed, settings.power_epsilon, slots,
                     StoreBins<false>{spectrum});
  }
  return energy;
}

}  // namespace
}  // namespace fastio
