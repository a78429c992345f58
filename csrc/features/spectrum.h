// From a tile's samples to its power or magnitude spectrum.
#pragma once

#include "features/fft.h"
#include "features/framing.h"

namespace fastio {
namespace {

struct StorePower {
  Vec* spectrum;
  FASTIO_INLINE void operator()(int bin, Vec power) const { spectrum[bin] = power; }
};

struct StoreRoot {
  Vec* spectrum;
  FASTIO_INLINE void operator()(int bin, Vec power) const { spectrum[bin] = square_root(power); }
};

template <typename Frames>
void narrow_spectrum(const KernelPlan& plan, const Frames& frames, Vec* slots, Vec* spectrum) {
  const float epsilon = plan.spectrum.power_epsilon;
  if (plan.spectrum.take_root) {
    transform_frames(plan.fft, frames, epsilon, slots, StoreRoot{spectrum});
  } else {
    transform_frames(plan.fft, frames, epsilon, slots, StorePower{spectrum});
  }
}

void wide_spectrum(const KernelPlan& plan, const Vec* frames, Vec* slots, Vec* spectrum) {
  const FftPlan<double>& fft = plan.wide_fft;
  for (int half = 0; half < 2; ++half) {
    const auto store_half = [=](int bin, WideVec power) FASTIO_INLINE_LAMBDA {
      reinterpret_cast<HalfVec*>(spectrum + bin)[half] = __builtin_convertvector(power, HalfVec);
    };
    transform_frames(fft, WideFrames{frames, fft.half_window, half}, plan.spectrum.power_epsilon,
                     slots, store_half);
  }
  if (!plan.spectrum.take_root) return;
  for (int bin = 0; bin <= fft.points; ++bin) spectrum[bin] = square_root(spectrum[bin]);
}

// `frames` and `slots` are scratch. Returns the frames' energy if it is measured.
Vec compute_spectrum(const KernelPlan& plan, const float* samples, Vec* frames, Vec* slots,
                     Vec* spectrum) {
  const SpectrumSettings& settings = plan.spectrum;
  const float* const window = plan.fft.half_window;
  if (needs_prepared_frames(settings)) {
    const Vec energy = prepare_frames(settings, samples, frames);
    if (settings.wide_fft) {
      wide_spectrum(plan, frames, slots, spectrum);
    } else {
      narrow_spectrum(plan, PreparedFrames{frames, window}, slots, spectrum);
    }
    return energy;
  }
  const int hop = settings.hop_length, length = settings.window_length;
  if (length == settings.n_fft) {
    narrow_spectrum(plan, DirectFrames<true>{samples, window, hop, length}, slots, spectrum);
  } else {
    narrow_spectrum(plan, DirectFrames<false>{samples, window, hop, length}, slots, spectrum);
  }
  return Vec{};
}

}  // namespace
}  // namespace fastio
