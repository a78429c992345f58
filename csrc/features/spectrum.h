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

void wide_spectrum(const KernelPlan& plan, const float* samples, Vec* slots, Vec* spectrum) {
  for (int half = 0; half < 2; ++half) {
    const StoreHalfOfLanes store_half = {reinterpret_cast<HalfVec*>(spectrum) + half};
    transform_frames<double>(plan.wide_fft, samples + half * kLanes / 2, RowFeed{},
                             plan.spectrum.power_epsilon, slots, store_half);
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
  const Vec energy = plan.prepares_frames ? prepare_frames(plan, feed.rows, frames) : Vec{};
  const float* const samples =
      reinterpret_cast<const float*>(plan.prepares_frames ? frames : feed.rows);
  if (settings.wide_fft) {
    wide_spectrum(plan, samples, slots, spectrum);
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
