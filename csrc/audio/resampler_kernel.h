// The resampler's transforms, compiled once per instruction set.
#pragma once

#include "audio/resampler.h"
#include "features/butterflies.h"

namespace fastio {
namespace {

FASTIO_INLINE void butterfly(Complex<float> (&x)[7]) {
  constexpr float kCos[] = {1, 0.62348980186f, -0.22252093396f, -0.90096886790f};
  constexpr float kSin[] = {0, 0.78183148247f, 0.97492791218f, 0.43388373912f};
  const Complex<float> first = x[0], sums[] = {x[1] + x[6], x[2] + x[5], x[3] + x[4]};
  const Complex<float> differences[] = {x[1] - x[6], x[2] - x[5], x[3] - x[4]};
  x[0] = first + sums[0] + sums[1] + sums[2];
#pragma GCC unroll 3
  for (int k = 1; k <= 3; ++k) {
    Complex<float> cosines = first + sums[0] * kCos[k], sines = differences[0] * kSin[k];
#pragma GCC unroll 2
    for (int q = 2; q <= 3; ++q) {
      const int turn = k * q % 7;
      cosines = cosines + sums[q - 1] * kCos[turn <= 3 ? turn : 7 - turn];
      sines = sines + differences[q - 1] * (turn <= 3 ? kSin[turn] : -kSin[7 - turn]);
    }
    x[k] = minus_i(cosines, sines);
    x[7 - k] = plus_i(cosines, sines);
  }
}

// One pass over each of the transforms of `size` points that make up `count` points.
template <int kRadix>
void run_pass(Complex<float>* points, int count, int size, const Twiddle<float>* twiddles) {
  const int64_t stride = size / kRadix;
  const auto step = [&](Complex<float> * at, auto twiddle) __attribute__((always_inline)) {
    Complex<float> x[kRadix];
#pragma GCC unroll 8
    for (int q = 0; q < kRadix; ++q) x[q] = at[q * stride];
    butterfly(x);
    at[0] = x[0];
#pragma GCC unroll 8
    for (int q = 1; q < kRadix; ++q) at[q * stride] = twiddle(x[q], q);
  };
  for (Complex<float>* group = points; group < points + count; group += size) {
    step(group, [](Complex<float> value, int) { return value; });
    for (int64_t point = 1; point < stride; ++point) {
      const Twiddle<float>* row = twiddles + point * (kRadix - 1);
      step(group + point, [row](Complex<float> value, int q) { return value * row[q - 1]; });
    }
  }
}

// Depth first, until a part fits in the L1 cache.
void transform(const ResamplePlan::Side& side, Complex<float>* points, int count, int pass) {
  constexpr int kCachedPoints = (28 << 10) / sizeof(Complex<float>);
  constexpr decltype(&run_pass<2>) kPasses[] = {nullptr,     nullptr,     run_pass<2>, run_pass<3>,
                                                run_pass<4>, run_pass<5>, nullptr,     run_pass<7>};
  for (int size = count; size > 1; ++pass) {
    kPasses[side.radices[pass]](points, count, size, side.twiddles[pass]);
    size /= side.radices[pass];
    if (count > kCachedPoints) {
      for (int part = 0; part < count; part += size) transform(side, points + part, size, pass + 1);
      return;
    }
  }
}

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
  transform(plan.input, spectrum, input.points, 0);
  for (int bin = 0; bin < output.points; ++bin) {
    result[bin] = spectrum[plan.bins[bin].input_slot] * plan.bins[bin].gain;
  }
  transform(plan.output, result, output.points, 0);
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
