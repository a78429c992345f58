#include "augment/low_pass.h"

#include <cmath>

namespace fastio {
namespace {

constexpr double kStopDb = 100, kPassed = 0.91;

double bessel_i0(double x) {
  double sum = 1, term = 1;
  for (int k = 1; term > 1e-12 * sum; ++k) sum += term *= x * x / (4 * k * k);
  return sum;
}

}  // namespace

std::vector<float> low_pass_taps(double edge) {
  // Kaiser's formulas for the length and the window's shape.
  const double width = 2 * M_PI * edge * (1 - kPassed), cutoff = M_PI * edge * (1 + kPassed);
  const long reach = static_cast<long>(std::ceil((kStopDb - 7.95) / 2.285 / width + 1)) / 2;
  const double beta = 0.1102 * (kStopDb - 8.7);
  std::vector<double> side(reach + 1);
  double sum = 0;
  for (long i = 0; i <= reach; ++i) {
    const double place = static_cast<double>(i) / reach;
    side[i] =
        (i ? std::sin(cutoff * i) / i : cutoff) * bessel_i0(beta * std::sqrt(1 - place * place));
    sum += i ? 2 * side[i] : side[i];
  }
  std::vector<float> taps(2 * reach + 1);
  for (long i = 0; i <= reach; ++i) taps[reach - i] = taps[reach + i] = side[i] / sum;
  return taps;
}

}  // namespace fastio
