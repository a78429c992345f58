#include "audio/convolver.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "error.h"
#include "scratch.h"
#include "simd_level.h"

namespace fastio {
namespace {

constexpr int kFewestPointsLog2 = 10, kMostPointsLog2 = 24;

const ConvolveKernel& chosen_kernel() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2ConvolveKernel;
#endif
  return kBaselineConvolveKernel;
}

struct Tables {
  explicit Tables(int points) : fft(points / 4, 4), twiddles(points / 4 * 6) {
    for (int bin = 0; bin < points / 4; ++bin) {
      const int slot = fft.slot_of(bin);
      for (int lane = 1; lane < 4; ++lane) {
        float* const at = &twiddles[slot / 4 * 24 + (lane - 1) * 8 + slot % 4];
        const Twiddle<float> root = root_of_unity(lane * bin, points);
        at[0] = root.re, at[4] = root.im;
      }
    }
    plan = {fft.plan(), twiddles.data()};
  }

  BlockFft fft;
  std::vector<float> twiddles;
  ConvolvePlan plan;
};

// Blocks are at least twice as long as the response. Tables are kept for good, and are shared
// without a lock, which a fork could inherit held.
const ConvolvePlan& plan_for(int64_t taps) {
  static std::atomic<const Tables*> by_size[kMostPointsLog2 + 1];
  int log2 = kFewestPointsLog2;
  while (int64_t{1} << log2 < 2 * taps) ++log2;
  if (log2 > kMostPointsLog2) {
    throw ClipError("an impulse response can have at most " +
                    std::to_string(1 << (kMostPointsLog2 - 1)) + " samples");
  }
  if (!by_size[log2]) {
    auto made = std::make_unique<const Tables>(1 << log2);
    const Tables* none = nullptr;
    if (by_size[log2].compare_exchange_strong(none, made.get())) made.release();
  }
  return by_size[log2].load()->plan;
}

thread_local Scratch scratch;

}  // namespace

Convolver::Convolver(const float* response, int64_t taps)
    : plan_(plan_for(taps)),
      points_(4 * plan_.fft.points),
      margin_((taps + 2) / 4 * 4),
      spectrum_(2 * points_) {
  const ConvolveKernel& kernel = chosen_kernel();
  const int64_t floats = kernel.blocks * points_;
  float* const work = static_cast<float*>(scratch.reserve(2 * floats * sizeof(float)));
  float* const in = work + floats;
  const float scale = 1.0f / points_;
  std::transform(response, response + taps, in, [=](float tap) { return tap * scale; });
  std::fill(in + taps, in + floats, 0.0f);
  kernel.analyse(plan_, in, points_, spectrum_.data(), work);
  scratch.release_if_large();
}

void Convolver::run(const float* in, int64_t count, int64_t delay, float* out) const {
  const ConvolveKernel& kernel = chosen_kernel();
  const int64_t hop = points_ - margin_, step = kernel.blocks * hop, span = step + margin_;
  const int64_t work_floats = kernel.blocks * points_;
  float* const work = static_cast<float*>(scratch.reserve((work_floats + span) * sizeof(float)));
  float* const edge = work + work_floats;
  for (int64_t done = 0; done < count; done += step) {
    const bool fits = done + step <= count;
    const float* const blocks = with_silence_around(in, count, done + delay - margin_, span, edge);
    kernel.run(plan_, spectrum_.data(), blocks, hop, fits ? out + done : edge, work);
    if (!fits) std::copy_n(edge, count - done, out + done);
  }
  scratch.release_if_large();
}

}  // namespace fastio
