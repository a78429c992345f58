// The feature kernel without Python, for sanitizers and for emulated CPUs. At each SIMD level, the
// spectra must equal a plain DFT's, and the later steps must equal the baseline build's.
#include <algorithm>
#include <cmath>
#include <complex>
#include <random>
#include <vector>

#include "check.h"
#include "features/front_end.h"
#include "simd_level.h"

using namespace fastio;
using Floats = std::vector<float>;

namespace {

constexpr int kMels = 7, kCepstra = 5, kPaddingFrames = 3;
constexpr float kPadValue = -7;

std::mt19937 generator(0);

Floats random_floats(size_t count, float low, float high) {
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution(low, high)(generator);
  return values;
}

std::vector<Floats> compute(const FrontEnd& front_end, const Floats& clip) {
  const int64_t width = front_end.frame_count(clip.size()) + kPaddingFrames;
  std::vector<Floats> outputs(front_end.output_count());
  std::vector<HeadOutput> targets;
  for (int index = 0; index < front_end.output_count(); ++index) {
    outputs[index].assign(front_end.output_shape(index).bins * width, NAN);
    targets.push_back({outputs[index].data(), width});
  }
  front_end.compute(clip.data(), clip.size(), targets.data());
  return outputs;
}

void check_close(const Floats& actual, const Floats& expected, float tolerance) {
  CHECK(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) CHECK(std::abs(actual[i] - expected[i]) <= tolerance);
}

// Centred frames with zeros beyond the ends, as [bins][frames + padding].
Floats plain_magnitudes(const Floats& clip, const std::vector<double>& window, int n_fft, int hop) {
  const int length = window.size(), samples = clip.size(), frames = samples / hop + 1;
  std::vector<std::complex<double>> roots;
  for (int turn = 0; turn < n_fft; ++turn) roots.push_back(std::polar(1., 2 * M_PI * turn / n_fft));
  Floats magnitudes;
  for (int bin = 0; bin <= n_fft / 2; ++bin) {
    for (int frame = 0; frame < frames; ++frame) {
      std::complex<double> sum;
      for (int i = 0, at = frame * hop - length / 2; i < length; ++i, ++at) {
        if (at >= 0 && at < samples) sum += clip[at] * window[i] * roots[i * bin % n_fft];
      }
      magnitudes.push_back(std::abs(sum));
    }
    magnitudes.insert(magnitudes.end(), kPaddingFrames, kPadValue);
  }
  return magnitudes;
}

HeadSettings linear_head() {
  HeadSettings head = {};
  head.inverse_std = 1;
  head.pad_value = kPadValue;
  return head;
}

SpectrumSettings centred_magnitudes(int n_fft, int length, int hop) {
  SpectrumSettings spectrum = {n_fft, length, hop, length / 2, Edge::kZero};
  spectrum.take_root = true;
  return spectrum;
}

std::vector<double> random_window(int length) {
  const Floats values = random_floats(length, 0.1, 1);
  return {values.begin(), values.end()};
}

template <typename Test>
void at_each_level(Test test) {
  for (int level = 0; level <= static_cast<int>(best_simd_level()); ++level) {
    set_simd_level(static_cast<SimdLevel>(level));
    test();
  }
}

void test_spectrum(int n_fft, int length, int hop, int samples) {
  const std::vector<double> window = random_window(length);
  const Floats clip = random_floats(samples, -1, 1);
  const Floats expected = plain_magnitudes(clip, window, n_fft, hop);
  for (const bool wide : {false, true}) {
    SpectrumSettings spectrum = centred_magnitudes(n_fft, length, hop);
    spectrum.wide_fft = wide;
    FrontEnd front_end({1}, spectrum, hop, window.data());
    front_end.add_head(linear_head(), nullptr, nullptr);
    at_each_level([&] { check_close(compute(front_end, clip)[0], expected, 2e-5); });
  }
}

// Each bit of `steps` turns one on.
void test_later_steps(unsigned steps, int samples) {
  const auto next = [&] { return (steps >>= 1) & 1; };
  const int n_fft = 48, length = 41, hop = 9, bins = n_fft / 2 + 1;
  SpectrumSettings spectrum = centred_magnitudes(n_fft, length, hop);
  spectrum.edge = next() ? Edge::kReflect : Edge::kSymmetric;
  spectrum.signal_preemphasis = 0.5f * next();
  spectrum.frame_preemphasis = 0.5f * (spectrum.remove_dc = next());
  spectrum.power_epsilon = 0.01;
  spectrum.measure_energy = next();
  const WaveformSettings waveform = {1, 0.9 * next(), 0, 3000 * next(), 0, 50 * next()};
  spectrum.wide_fft = next();
  const Stacking stacking = next() ? Stacking{7, 6, StackEdges::kRepeat} : Stacking{};
  FrontEnd front_end(waveform, spectrum, hop, random_window(length).data(), 1, stacking);

  HeadSettings linear = linear_head();
  linear.time_major = next();
  front_end.add_head(linear, nullptr, nullptr);
  HeadSettings mel = linear;
  mel.mel_count = kMels;
  mel.log_scale = 1;
  mel.log_floor = mel.energy_floor = 1e-3;
  mel.dynamic_range = 2 * next();
  mel.cepstrum_count = kCepstra * (mel.energy_first = spectrum.measure_energy);
  mel.normalize = next();
  mel.normalize_epsilon = 0.1;
  Floats filters = random_floats(kMels * bins, 0, 1);
  for (int band = 0; band < kMels; ++band) std::fill_n(&filters[band * bins], 1 + 3 * band, 0);
  front_end.add_head(mel, filters.data(), random_floats(kCepstra * kMels, -1, 1).data());

  const Floats clip = random_floats(samples, -1, 1);
  set_simd_level(SimdLevel::kBaseline);
  const std::vector<Floats> expected = compute(front_end, clip);
  at_each_level([&] {
    const std::vector<Floats> actual = compute(front_end, clip);
    for (const int output : {0, 1}) check_close(actual[output], expected[output], 1e-3);
  });
}

}  // namespace

int main() {
  for (int n_fft = 2; n_fft <= 64; n_fft += 2) test_spectrum(n_fft, n_fft, 3, 1 + 13 * n_fft);
  // From many frames over each sample to gaps between frames.
  for (const int hop : {1, 7, 20, 33, 79, 80, 101}) test_spectrum(96, 80, hop, 50 + 40 * hop);
  for (const int n_fft : {320, 768, 800, 882}) test_spectrum(n_fft, n_fft, n_fft / 4, 9 * n_fft);
  test_spectrum(400, 400, 160, 5500);
  test_spectrum(512, 400, 160, 5500);
  test_spectrum(1024, 1024, 256, 9000);
  test_spectrum(2048, 1102, 275, 5000);
  for (int trial = 0; trial < 300; ++trial) {
    const unsigned steps = generator();
    test_later_steps(steps, 1 + generator() % 3000);
  }
  std::printf("kernel_test passed at %d SIMD level(s)\n", static_cast<int>(best_simd_level()) + 1);
}
