#include "audio/resampler.h"

#include <algorithm>
#include <stdexcept>

#include "scratch.h"
#include "simd_level.h"

namespace fastio {
namespace {

int hop(BlockShape shape) { return shape.points - 2 * shape.margin; }

int checked_points(BlockShape shape) {
  if (shape.margin < 0 || hop(shape) < 4 || shape.points % 4 != 0) {
    throw std::invalid_argument("the resampler's blocks are too short");
  }
  return shape.points;
}

}  // namespace

const ResampleKernel& resample_kernel() {
#if defined(__x86_64__)
  if (simd_level() >= SimdLevel::kAvx2) return kAvx2ResampleKernel;
#endif
  return kBaselineResampleKernel;
}

Resampler::Resampler(BlockShape input, BlockShape output, const std::vector<float>& gains)
    : forward_(checked_points(input)), inverse_(checked_points(output)), bins_(output.points) {
  // A forward transform of the mirrored spectrum is the inverse transform.
  for (int bin = 0; bin < std::min(input.points, output.points) / 2; ++bin) {
    const float gain = gains.at(bin) / input.points;
    bins_[bin] = {forward_.slot_of((input.points - bin) % input.points), gain};
    bins_[(output.points - bin) % output.points] = {forward_.slot_of(bin), gain};
  }
  for (int i = 0; i < hop(output); ++i)
    output_slots_.push_back(inverse_.slot_of(output.margin + i));
  plan_ = {{input, forward_.plan()}, {output, inverse_.plan()}, bins_.data(), output_slots_.data()};
}

// Two blocks that share a lane affect each other's rounding, so pairs lie on a fixed grid.
SampleSpan Resampler::input_of(SampleSpan wanted) const {
  const BlockShape input = plan_.input.shape;
  const int64_t in_pair = 2 * hop(input), out_pair = 2 * hop(plan_.output.shape);
  const int64_t first = wanted.first / out_pair,
                last = (wanted.first + wanted.count - 1) / out_pair;
  return {first * in_pair - input.margin, (last + 1 - first) * in_pair + 2 * input.margin};
}

void Resampler::run(ClipSpan in, SampleSpan wanted, float* out) const {
  const ResampleKernel& kernel = resample_kernel();
  const BlockShape input = plan_.input.shape, output = plan_.output.shape;
  const int64_t in_step = kernel.blocks * hop(input), out_step = kernel.blocks * hop(output);
  const int64_t in_span = in_step + 2 * input.margin;
  const int64_t work_floats = int64_t{kernel.blocks} * (input.points + output.points);
  thread_local Scratch scratch;
  float* const work = static_cast<float*>(
      scratch.reserve((work_floats + std::max(in_span, out_step)) * sizeof(float)));
  // The kernel has read all its input before it writes, so both edges can use the same memory.
  float* const edge = work + work_floats;

  int64_t first = input_of(wanted).first - in.span.first;
  for (int64_t done = wanted.first - wanted.first % (2 * hop(output));
       done < wanted.first + wanted.count; done += out_step, first += in_step) {
    const float* const blocks =
        with_silence_around(in.samples, in.span.count, first, in_span, edge);
    write_within({done, out_step}, wanted, out, edge,
                 [&](float* results) { kernel.run(plan_, blocks, results, work); });
  }
}

}  // namespace fastio
