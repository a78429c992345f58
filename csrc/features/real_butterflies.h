// Small forward DFTs of real values.
#pragma once

#include "features/butterflies.h"

namespace fastio {
namespace {

// Bins 0 and Radix / 2 are real, and `inner[k - 1]` is bin k for those between them.
template <typename Real, int Radix>
struct RealBins {
  Lanes<Real> first, middle;
  Complex<Real> inner[(Radix - 1) / 2];
};

template <typename Real>
FASTIO_INLINE RealBins<Real, 4> real_bins(const Lanes<Real> (&x)[4]) {
  const Lanes<Real> sum02 = x[0] + x[2], sum13 = x[1] + x[3];
  return {sum02 + sum13, sum02 - sum13, {{x[0] - x[2], x[3] - x[1]}}};
}

// An odd size has no middle bin.
template <typename Real>
FASTIO_INLINE RealBins<Real, 5> real_bins(const Lanes<Real> (&x)[5]) {
  const Lanes<Real> sum14 = x[1] + x[4], difference41 = x[4] - x[1];
  const Lanes<Real> sum23 = x[2] + x[3], difference32 = x[3] - x[2];
  return {x[0] + (sum14 + sum23),
          Lanes<Real>{},
          {{x[0] + sum14 * Real(kCos1) + sum23 * Real(kCos2),
            difference41 * Real(kSin1) + difference32 * Real(kSin2)},
           {x[0] + sum14 * Real(kCos2) + sum23 * Real(kCos1),
            difference41 * Real(kSin2) - difference32 * Real(kSin1)}}};
}

// The two results of c0 +- c1 * e^(-2 pi i / 8), where c0 = d0 - i d2 and c1 = d1 - i d3. The
// second is conjugated. For the differences of eight values, they are bins 1 and 3.
template <typename Real>
FASTIO_INLINE void eighth_turn(Lanes<Real> d0, Lanes<Real> d1, Lanes<Real> d2, Lanes<Real> d3,
                               Complex<Real>& plus, Complex<Real>& minus) {
  const Lanes<Real> re = d1 - d3, im = d1 + d3;
  plus = {d0 + re * Real(kRootHalf), im * Real(-kRootHalf) - d2};
  minus = {d0 - re * Real(kRootHalf), im * Real(-kRootHalf) + d2};
}

// Reads value q with in(q), writes each inner bin k with out(k, bin), and the two real ones with
// ends(first, middle). The sums of values half the size apart give the even bins, and their
// differences the odd ones.
template <typename Real, int Radix, typename In, typename Out, typename Ends>
FASTIO_INLINE void real_transform(In in, Out out, Ends ends) {
  constexpr int kHalf = Radix / 2;
  Lanes<Real> sums[kHalf], d[kHalf];
  FASTIO_UNROLL
  for (int q = 0; q < kHalf; ++q) {
    const Lanes<Real> low = in(q), high = in(q + kHalf);
    sums[q] = low + high;
    // Alternating signs turn the odd bins of ten values into a transform of five.
    d[q] = Radix == 10 && q % 2 ? high - low : low - high;
  }
  if constexpr (Radix == 2) {
    ends(sums[0], d[0]);
  } else if constexpr (Radix == 4) {
    ends(sums[0] + sums[1], sums[0] - sums[1]);
    out(1, {d[0], -d[1]});
  } else if constexpr (Radix == 8) {
    const RealBins<Real, 4> even = real_bins<Real>(sums);
    ends(even.first, even.middle);
    out(2, even.inner[0]);
    Complex<Real> bin1, bin3;
    eighth_turn(d[0], d[1], d[2], d[3], bin1, bin3);
    out(1, bin1);
    out(3, bin3);
  } else if constexpr (Radix == 10) {
    const RealBins<Real, 5> even = real_bins<Real>(sums);
    out(2, even.inner[0]);
    out(4, even.inner[1]);
    // In reverse order, which conjugates the results.
    const RealBins<Real, 5> odd = real_bins<Real>({d[0], d[4], d[3], d[2], d[1]});
    out(1, odd.inner[1]);
    out(3, odd.inner[0]);
    ends(even.first, odd.first);
  } else {
    static_assert(Radix == 16);
    real_transform<Real, 8>([&](int q) FASTIO_INLINE_LAMBDA { return sums[q]; },
                            [&](int k, Complex<Real> x) FASTIO_INLINE_LAMBDA { out(2 * k, x); },
                            ends);
    // Bin k is a + b * e^(-2 pi i k / 16), and bin 8 - k the conjugate of their difference.
    // Factoring out the larger of cosine and sine makes every operation a multiply-add.
    constexpr Real kCos = 0.9238795325112867, kTan = 0.41421356237309503;
    Complex<Real> a1, a3, b1, b3;
    eighth_turn(d[0], d[2], d[4], d[6], a1, a3);
    eighth_turn(d[1], d[3], d[5], d[7], b1, b3);
    const Complex<Real> turned1 = {b1.re + b1.im * kTan, b1.im - b1.re * kTan};
    out(1, a1 + turned1 * kCos);
    out(7, {a1.re - turned1.re * kCos, turned1.im * kCos - a1.im});
    const Complex<Real> turned3 = {b3.re * kTan + b3.im, b3.im * kTan - b3.re};
    out(3, a3 + turned3 * kCos);
    out(5, {a3.re - turned3.re * kCos, turned3.im * kCos - a3.im});
  }
}

}  // namespace
}  // namespace fastio
