// Small forward DFTs, in place and in natural order.
#pragma once

#include "features/plan.h"
#include "features/vector.h"

namespace fastio {
namespace {

struct Complex {
  Vec re, im;
};

FASTIO_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
FASTIO_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
FASTIO_INLINE Complex operator*(Complex a, float b) { return {a.re * b, a.im * b}; }
FASTIO_INLINE Complex operator*(Complex a, Twiddle w) {
  return {a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re};
}
FASTIO_INLINE Complex plus_i(Complex a, Complex b) { return {a.re - b.im, a.im + b.re}; }
FASTIO_INLINE Complex minus_i(Complex a, Complex b) { return {a.re + b.im, a.im - b.re}; }

FASTIO_INLINE void butterfly(Complex (&)[1]) {}

FASTIO_INLINE void butterfly(Complex (&x)[2]) {
  const Complex difference = x[0] - x[1];
  x[0] = x[0] + x[1];
  x[1] = difference;
}

FASTIO_INLINE void butterfly(Complex (&x)[3]) {
  const Complex sum = x[1] + x[2], sines = (x[1] - x[2]) * 0.86602540378f;
  const Complex cosines = x[0] - sum * 0.5f;
  x[0] = x[0] + sum;
  x[1] = minus_i(cosines, sines);
  x[2] = plus_i(cosines, sines);
}

FASTIO_INLINE void butterfly(Complex (&x)[4]) {
  const Complex sum02 = x[0] + x[2], difference02 = x[0] - x[2];
  const Complex sum13 = x[1] + x[3], difference13 = x[1] - x[3];
  x[0] = sum02 + sum13;
  x[1] = minus_i(difference02, difference13);
  x[2] = sum02 - sum13;
  x[3] = plus_i(difference02, difference13);
}

FASTIO_INLINE void butterfly(Complex (&x)[5]) {
  constexpr float kCos1 = 0.30901699437f, kCos2 = -0.80901699437f;
  constexpr float kSin1 = 0.95105651630f, kSin2 = 0.58778525229f;
  const Complex sum14 = x[1] + x[4], difference14 = x[1] - x[4];
  const Complex sum23 = x[2] + x[3], difference23 = x[2] - x[3];
  const Complex cosines1 = x[0] + sum14 * kCos1 + sum23 * kCos2;
  const Complex cosines2 = x[0] + sum14 * kCos2 + sum23 * kCos1;
  const Complex sines1 = difference14 * kSin1 + difference23 * kSin2;
  const Complex sines2 = difference14 * kSin2 - difference23 * kSin1;
  x[0] = x[0] + (sum14 + sum23);
  x[1] = minus_i(cosines1, sines1);
  x[2] = minus_i(cosines2, sines2);
  x[3] = plus_i(cosines2, sines2);
  x[4] = plus_i(cosines1, sines1);
}

FASTIO_INLINE void butterfly(Complex (&x)[8]) {
  constexpr float kRootHalf = 0.70710678119f;
  Complex even[4] = {x[0], x[2], x[4], x[6]}, odd[4] = {x[1], x[3], x[5], x[7]};
  butterfly(even);
  butterfly(odd);
  const Complex turned1 = minus_i(odd[1], odd[1]) * kRootHalf;
  const Complex turned3 = plus_i(odd[3], odd[3]) * kRootHalf;
  x[0] = even[0] + odd[0];
  x[4] = even[0] - odd[0];
  x[1] = even[1] + turned1;
  x[5] = even[1] - turned1;
  x[2] = minus_i(even[2], odd[2]);
  x[6] = plus_i(even[2], odd[2]);
  x[3] = even[3] - turned3;
  x[7] = even[3] + turned3;
}

}  // namespace
}  // namespace fastio
