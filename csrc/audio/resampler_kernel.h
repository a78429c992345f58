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

FASTIO_INLINE void store_quad_sum(Vec v, float* at) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad sum = {v[0], v[1], v[2], v[3]};
  for (int i = 4; i < kLanes; i += 4) sum += Quad{v[i], v[i + 1], v[i + 2], v[i + 3]};
  __builtin_memcpy(at, &sum, sizeof sum);
}

// With kTaps of 0, there are `run.taps`. Four results' weights stay in registers for all repeats.
template <int kTaps, bool kHasOneRow>
void sum_so_many_taps(const TapRun& run, const float* in, float* __restrict out) {
  const int64_t taps = kTaps ? kTaps : run.taps, row = kHasOneRow ? 0 : taps;
  const int64_t count = run.count, repeats = run.repeats, in_step = run.in_step;
  const int64_t* const first_inputs = run.first_inputs;
  const float* weights = run.weights;
  for (int64_t first = 0; first < count; first += 4, weights += 4 * row) {
    const float* inputs[4];
    FASTIO_UNROLL
    for (int i = 0; i < 4; ++i) inputs[i] = in + (first_inputs[first + i] - first_inputs[0]);
    for (int64_t repeat = 0, at = 0; repeat < repeats; ++repeat, at += in_step) {
      Vec sums[4];
      FASTIO_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = load(inputs[i] + at) * load(weights + i * row);
      for (int64_t tap = kLanes; tap < taps; tap += kLanes) {
        FASTIO_UNROLL
        for (int i = 0; i < 4; ++i) {
          sums[i] += load(inputs[i] + at + tap) * load(weights + i * row + tap);
        }
      }
      const Vec pairs01 = interleave_low(sums[0], sums[1]) + interleave_high(sums[0], sums[1]);
      const Vec pairs23 = interleave_low(sums[2], sums[3]) + interleave_high(sums[2], sums[3]);
      const Vec quads = join_low(pairs01, pairs23) + join_high(pairs01, pairs23);
      store_quad_sum(quads, out + repeat * count + first);
    }
  }
}

template <bool kHasOneRow>
void sum_taps(const TapRun& run, const float* in, float* out) {
  // Unrolled for the usual rates: up to 48 kHz to 16 kHz.
  constexpr SumTaps kByTaps[] = {
      sum_so_many_taps<0, kHasOneRow>,  sum_so_many_taps<8, kHasOneRow>,
      sum_so_many_taps<16, kHasOneRow>, sum_so_many_taps<24, kHasOneRow>,
      sum_so_many_taps<32, kHasOneRow>, sum_so_many_taps<40, kHasOneRow>};
  kByTaps[run.taps <= 40 ? run.taps / 8 : 0](run, in, out);
}

constexpr ResampleKernel kThisLevel{2 * kLanes, convert_blocks, sum_taps<false>, sum_taps<true>};

}  // namespace
}  // namespace fastio
