#include "audio/resampler.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "scratch.h"
#include "simd_level.h"

namespace fastio {
namespace {

const ResampleKernel& chosen_kernel() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2ResampleKernel;
#endif
  return kBaselineResampleKernel;
}

int hop(BlockShape shape) { return shape.points - 2 * shape.margin; }

}  // namespace

Resampler::Transform::Transform(BlockShape shape) : points(shape.points) {
  if (shape.margin < 0 || hop(shape) < 4 || points % 4 != 0) {
    throw std::invalid_argument("the resampler's blocks are too short");
  }
  int size = points;
  for (int radix : {4, 2, 3, 5, 7}) {
    for (; size % radix == 0; size /= radix) {
      radices.push_back(radix);
      std::vector<Twiddle<float>>& pass = twiddles.emplace_back();
      for (int point = 0; point < size / radix; ++point) {
        for (int q = 1; q < radix; ++q) {
          const double angle = -2 * M_PI * point * q / size;
          pass.push_back({float(std::cos(angle)), float(std::sin(angle))});
        }
      }
    }
  }
  if (size != 1) throw std::invalid_argument("the resampler's blocks have a large prime factor");
  for (const auto& pass : twiddles) twiddle_pointers.push_back(pass.data());
}

// The passes work in place, which leaves the bins in digit-reversed order.
int Resampler::Transform::slot_of(int bin) const {
  int slot = 0;
  for (int radix : radices) {
    slot = slot * radix + bin % radix;
    bin /= radix;
  }
  return slot;
}

Resampler::Resampler(BlockShape input, BlockShape output, const std::vector<float>& gains)
    : forward_(input), inverse_(output), bins_(output.points) {
  // A forward transform of the mirrored spectrum is the inverse transform.
  for (int bin = 0; bin < std::min(input.points, output.points) / 2; ++bin) {
    const float gain = gains.at(bin) / input.points;
    bins_[bin] = {forward_.slot_of((input.points - bin) % input.points), gain};
    bins_[(output.points - bin) % output.points] = {forward_.slot_of(bin), gain};
  }
  for (int i = 0; i < hop(output); ++i)
    output_slots_.push_back(inverse_.slot_of(output.margin + i));
  plan_ = {{input, forward_.radices.data(), forward_.twiddle_pointers.data()},
           {output, inverse_.radices.data(), inverse_.twiddle_pointers.data()},
           bins_.data(),
           output_slots_.data()};
}

void Resampler::run(const float* in, int64_t in_samples, float* out, int64_t out_samples) const {
  const ResampleKernel& kernel = chosen_kernel();
  const BlockShape input = plan_.input.shape, output = plan_.output.shape;
  const int64_t in_step = kernel.blocks * hop(input), out_step = kernel.blocks * hop(output);
  const int64_t in_span = in_step + 2 * input.margin;
  const int64_t work_floats = int64_t{kernel.blocks} * (input.points + output.points);
  thread_local Scratch scratch;
  float* const work = static_cast<float*>(
      scratch.reserve((work_floats + std::max(in_span, out_step)) * sizeof(float)));
  // The kernel has read all its input before it writes, so both edges can use the same memory.
  float* const edge = work + work_floats;

  for (int64_t done = 0, first = -input.margin; done < out_samples;
       done += out_step, first += in_step) {
    const int64_t begin = std::clamp<int64_t>(first, 0, in_samples);
    const int64_t end = std::min(first + in_span, in_samples);
    const bool is_inside = end - begin == in_span, fits = done + out_step <= out_samples;
    if (!is_inside) {
      float* const after_silence = std::fill_n(edge, std::max<int64_t>(0, -first), 0.0f);
      std::fill(std::copy(in + begin, in + end, after_silence), edge + in_span, 0.0f);
    }
    kernel.run(plan_, is_inside ? in + begin : edge, fits ? out + done : edge, work);
    if (!fits) std::copy_n(edge, out_samples - done, out + done);
  }
}

}  // namespace fastio
