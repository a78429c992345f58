// From spectra to samples, in place (RFC 6716, section 4.3.7).
#pragma once

#include "audio/block_fft_kernel.h"
#include "audio/celt/frame.h"
#include "audio/celt/lanes.h"

namespace fastio::celt {
namespace {

// The middle half of the inverse MDCT of a block in each lane, which is a DCT-IV turned round.
// Some of `rows` may be the same.
FASTIO_NOINLINE void inverse_mdct(const Transform& plan, float* const* rows, Complex<float>* z) {
  const int points = plan.fft.points, size = 2 * points;
  for (int low = 0, high = points - 1; low < high; low += 2, high -= 2) {
    Vec front[4], back[4];
    load_columns(rows, 2 * low, front);
    load_columns(rows, size - 4 - 2 * low, back);
    z[low] = Complex<float>(front[0], back[3]) * plan.twiddles[low];
    z[low + 1] = Complex<float>(front[2], back[1]) * plan.twiddles[low + 1];
    z[high] = Complex<float>(back[2], front[1]) * plan.twiddles[high];
    z[high - 1] = Complex<float>(back[0], front[3]) * plan.twiddles[high - 1];
  }
  transform(plan.fft, z, points);
  const auto bin = [&](int k) FASTIO_INLINE_LAMBDA { return z[plan.slots[k]] * plan.twiddles[k]; };
  for (int low = 0, high = points - 1; low < high; low += 2, high -= 2) {
    const Complex<float> a = bin(low), b = bin(high), c = bin(low + 1), d = bin(high - 1);
    Vec front[4] = {a.im, -b.re, c.im, -d.re}, back[4] = {d.im, -c.re, b.im, -a.re};
    store_columns(front, rows, 2 * low);
    store_columns(back, rows, size - 4 - 2 * low);
  }
}

// Cancels the aliases in the kOverlapSamples from `x` on, half of which came from each block.
FASTIO_INLINE void overlap(const Tables& tables, float* x) {
  float mirrored[kOverlapSamples];
  for (int i = 0; i < kOverlapSamples; i += kLanes) {
    store(reversed(load(x + kOverlapSamples - kLanes - i)), mirrored + i);
  }
  for (int i = 0; i < kOverlapSamples; i += kLanes) {
    const IntVec is_early = first_lanes(kOverlapSamples / 2 - i);
    const Vec rising = load(tables.window + i), falling = load(tables.reversed_window + i);
    const Vec own = is_early ? falling : rising, other = is_early ? -rising : falling;
    store(own * load(x + i) + other * load(mirrored + i), x + i);
  }
}

class PitchEcho {
 public:
  FASTIO_INLINE explicit PitchEcho(const PitchFilter& filter) : period_(filter.period) {
    for (int i = 0; i < 3; ++i) taps_[i] = splat(filter.gain * kPitchTaps[filter.tapset][i]);
  }

  // The shortest period is longer than a vector, so a vector's echo is all of finished samples.
  FASTIO_INLINE Vec at(const float* x) const {
    x -= period_;
    return taps_[0] * load(x) + taps_[1] * (load(x - 1) + load(x + 1)) +
           taps_[2] * (load(x - 2) + load(x + 2));
  }

 private:
  int period_;
  Vec taps_[3];
};

// The post-filter, which fades from one setting to the next over the first kOverlapSamples.
FASTIO_INLINE void filter_pitch(const Tables& tables, const PitchFilter& from,
                                const PitchFilter& to, float* x, int count) {
  if (from.gain == 0 && to.gain == 0) return;
  // A filter that is off borrows the other's period: loads of what was just stored are slow.
  const PitchEcho fading({from.gain, from.gain == 0 ? to.period : from.period, from.tapset});
  const PitchEcho rising({to.gain, to.gain == 0 ? from.period : to.period, to.tapset});
  int i = 0;
  for (; i < kOverlapSamples; i += kLanes) {
    const Vec window = load(tables.window + i), old = fading.at(x + i);
    store(load(x + i) + old + window * window * (rising.at(x + i) - old), x + i);
  }
  for (; to.gain != 0 && i < count; i += kLanes) store(load(x + i) + rising.at(x + i), x + i);
}

// The de-emphasis, worked out only for the samples that decimation keeps. A vector of them is a
// weighted sum of the input since the last one, and of that one.
class Deemphasis {
 public:
  explicit Deemphasis(int decimation) : decimation_(decimation) {
    float powers[kMaxDecimation * kLanes + 1] = {1};
    for (int i = 0; i < decimation * kLanes; ++i) powers[i + 1] = powers[i] * kEmphasis;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int age = decimation * (lane + 1);
      of_last_[lane] = powers[age];
      for (int i = 0; i < decimation * kLanes; ++i) {
        weights_[i][lane] = i < age ? powers[age - 1 - i] : 0;
      }
    }
  }

  // Writes `count` samples, rounded up to whole vectors, that follow `last`. The first is x[0]'s.
  FASTIO_NOINLINE void run(const float* x, int count, float last, float* out) const {
    x -= decimation_ - 1;
    for (int done = 0; done < count; done += kLanes) {
      Vec sums[4] = {};
      for (const Vec* weight = weights_; weight < weights_ + decimation_ * kLanes;) {
        FASTIO_UNROLL
        for (int i = 0; i < kLanes; ++i) sums[i % 4] += *weight++ * *x++;
      }
      const Vec samples = (sums[0] + sums[1]) + (sums[2] + sums[3]) + of_last_ * last;
      store(samples, out + done);
      last = samples[kLanes - 1];
    }
  }

  static constexpr int kMaxDecimation = 6;

 private:
  int decimation_;
  Vec of_last_, weights_[kMaxDecimation * kLanes];
};

}  // namespace
}  // namespace fastio::celt
