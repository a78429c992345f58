// The resampler's kernel, compiled once per instruction set.
#pragma once

#include "audio/block_fft_kernel.h"
#include "audio/resampler.h"

namespace fastio {
namespace {

// Lane l holds block 2l in its real part and block 2l + 1 in its imaginary part.
void convert_blocks(const ResamplePlan& plan, const float* in, float* out, void* work) {
  const BlockShape input = plan.input.shape, output = plan.output.shape;
  const int64_t in_hop = input.points - 2 * input.margin;
  const int64_t out_hop = output.points - 2 * output.margin;
  Complex<float>* const spectrum = static_cast<Complex<float>*>(work);
  Complex<float>* const result = spectrum + input.points;

  for (int point = 0; point < input.points; point += 4) {
    Vec re[4], im[4];
    for (int i = 0; i < 4; ++i) {
      re[i] = load_quads(in + 2 * i * in_hop + point, 8 * in_hop);
      im[i] = load_quads(in + (2 * i + 1) * in_hop + point, 8 * in_hop);
    }
    transpose_quads(re);
    transpose_quads(im);
    for (int i = 0; i < 4; ++i) spectrum[point + i] = {re[i], im[i]};
  }
  transform(plan.input.fft, spectrum, input.points);
  for (int bin = 0; bin < output.points; ++bin) {
    result[bin] = spectrum[plan.bins[bin].input_slot] * plan.bins[bin].gain;
  }
  transform(plan.output.fft, result, output.points);
  for (int64_t next = 0; next < out_hop; next += 4) {
    const int64_t first = smaller(next, out_hop - 4);
    Vec re[4], im[4];
    for (int i = 0; i < 4; ++i) {
      re[i] = result[plan.output_slots[first + i]].re;
      im[i] = result[plan.output_slots[first + i]].im;
    }
    transpose_quads(re);
    transpose_quads(im);
    for (int i = 0; i < 4; ++i) {
      store_quads(re[i], out + 2 * i * out_hop + first, 8 * out_hop);
      store_quads(im[i], out + (2 * i + 1) * out_hop + first, 8 * out_hop);
    }
  }
}

constexpr ResampleKernel kThisLevel{2 * kLanes, convert_blocks};

}  // namespace
}  // namespace fastio
