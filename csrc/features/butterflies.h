// Small forward DFTs of complex values, in place and in natural order.
#pragma once

#include <type_traits>

#include "features/plan.h"
#include "features/vector.h"

namespace fastio {
namespace {

template <typename Real>
using Lanes = std::conditional_t<std::is_same_v<Real, float>, Vec, WideVec>;

constexpr double kRootHalf = 0.7071067811865476;
// Of one and two fifths of a turn.
constexpr double kCos1 = 0.30901699437494745, kCos2 = -0.8090169943749473;
constexpr double kSin1 = 0.9510565162951535, kSin2 = 0.5877852522924732;

template <typename Real>
struct Complex {
  Lanes<Real> re, im;

  Complex() = default;
  FASTIO_INLINE Complex(Lanes<Real> re, Lanes<Real> im) : re(re), im(im) {}
  // GCC would copy the whole struct through the stack, sixteen bytes at a time.
  FASTIO_INLINE Complex(const Complex& other) : re(other.re), im(other.im) {}
  FASTIO_INLINE void operator=(const Complex& other) { re = other.re, im = other.im; }

  FASTIO_INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  FASTIO_INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  FASTIO_INLINE Complex operator*(Real b) const { return {re * b, im * b}; }
  FASTIO_INLINE Complex operator*(Twiddle<Real> w) const {
    return {re * w.re - im * w.im, re * w.im + im * w.re};
  }
  // a + ib and a - ib
  friend FASTIO_INLINE Complex plus_i(Complex a, Complex b) { return {a.re - b.im, a.im + b.re}; }
  friend FASTIO_INLINE Complex minus_i(Complex a, Complex b) { return {a.re + b.im, a.im - b.re}; }
};

template <typename Real>
FASTIO_INLINE void butterfly(Complex<Real> (&)[1]) {}

template <typename Real>
FASTIO_INLINE void butterfly(Complex<Real> (&x)[2]) {
  const Complex<Real> difference = x[0] - x[1];
  x[0] = x[0] + x[1];
  x[1] = difference;
}

template <typename Real>
FASTIO_INLINE void butterfly(Complex<Real> (&x)[3]) {
  const Complex<Real> sum = x[1] + x[2], sines = (x[1] - x[2]) * 0.8660254037844386;
  const Complex<Real> cosines = x[0] - sum * 0.5;
  x[0] = x[0] + sum;
  x[1] = minus_i(cosines, sines);
  x[2] = plus_i(cosines, sines);
}

template <typename Real>
FASTIO_INLINE void butterfly(Complex<Real> (&x)[4]) {
  const Complex<Real> sum02 = x[0] + x[2], difference02 = x[0] - x[2];
  const Complex<Real> sum13 = x[1] + x[3], difference13 = x[1] - x[3];
  x[0] = sum02 + sum13;
  x[1] = minus_i(difference02, difference13);
  x[2] = sum02 - sum13;
  x[3] = plus_i(difference02, difference13);
}

template <typename Real>
FASTIO_INLINE void butterfly(Complex<Real> (&x)[5]) {
  const Complex<Real> sum14 = x[1] + x[4], difference14 = x[1] - x[4];
  const Complex<Real> sum23 = x[2] + x[3], difference23 = x[2] - x[3];
  const Complex<Real> cosines1 = x[0] + sum14 * kCos1 + sum23 * kCos2;
  const Complex<Real> cosines2 = x[0] + sum14 * kCos2 + sum23 * kCos1;
  const Complex<Real> sines1 = difference14 * kSin1 + difference23 * kSin2;
  const Complex<Real> sines2 = difference14 * kSin2 - difference23 * kSin1;
  x[0] = x[0] + (sum14 + sum23);
  x[1] = minus_i(cosines1, sines1);
  x[2] = minus_i(cosines2, sines2);
  x[3] = plus_i(cosines2, sines2);
  x[4] = plus_i(cosines1, sines1);
}

// Reads point q with in(q), all before the first write, and writes bin k with out(k, value).
// Eight points fill all sixteen AVX2 registers, so they are read late and written early.
template <typename Real, int Radix, typename In, typename Out>
FASTIO_INLINE void transform(In in, Out out) {
  if constexpr (Radix == 8) {
    Complex<Real> odd[4] = {in(1), in(3), in(5), in(7)};
    butterfly(odd);
    const Complex<Real> turned1 = minus_i(odd[1], odd[1]), turned3 = plus_i(odd[3], odd[3]);
    const Complex<Real> x0 = in(0), x4 = in(4), sum04 = x0 + x4, difference04 = x0 - x4;
    const Complex<Real> x2 = in(2), x6 = in(6), sum26 = x2 + x6, difference26 = x2 - x6;
    const Complex<Real> even0 = sum04 + sum26, even2 = sum04 - sum26;
    out(0, even0 + odd[0]);
    out(4, even0 - odd[0]);
    out(2, minus_i(even2, odd[2]));
    out(6, plus_i(even2, odd[2]));
    const Complex<Real> even1 = minus_i(difference04, difference26);
    out(1, even1 + turned1 * kRootHalf);
    out(5, even1 - turned1 * kRootHalf);
    const Complex<Real> even3 = plus_i(difference04, difference26);
    out(3, even3 - turned3 * kRootHalf);
    out(7, even3 + turned3 * kRootHalf);
  } else {
    Complex<Real> x[Radix];
    FASTIO_UNROLL
    for (int q = 0; q < Radix; ++q) x[q] = in(q);
    butterfly(x);
    FASTIO_UNROLL
    for (int k = 0; k < Radix; ++k) out(k, x[k]);
  }
}

}  // namespace
}  // namespace fastio
