#include "augment/levels.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace fastio {
namespace {

constexpr double kSilent = 1e-30;

double power_at(double lufs) { return std::pow(10, (lufs + 0.691) / 10); }

// 0 if there is none.
double mean_above(const std::vector<double>& values, double threshold) {
  double sum = 0, count = 0;
  for (double value : values) {
    if (value > threshold) sum += value, ++count;
  }
  return count ? sum / count : 0;
}

// The mean power of the blocks, of four hops of 0.1 s, that pass both of the standard's gates.
double gated_power(const float* samples, int64_t count, int sample_rate, const Biquad* weighting) {
  const double hop_samples = sample_rate / 10.0;
  const auto start_of = [&](size_t hop) { return std::min<int64_t>(hop * hop_samples, count); };
  std::vector<double> powers(std::max(std::nearbyint(count / hop_samples) - 3, 1.0));
  std::vector<double> energies(powers.size() + 3);
  BiquadHistory history = {};
  for (size_t hop = 0; hop < energies.size(); ++hop) {
    energies[hop] = sample_loops().filtered_energy(
        samples + start_of(hop), start_of(hop + 1) - start_of(hop), weighting, history);
  }
  for (size_t block = 0; block < powers.size(); ++block) {
    const double energy = std::accumulate(&energies[block], &energies[block] + 4, 0.0);
    powers[block] = energy / std::min<double>(4 * hop_samples, count);
  }
  const double gate = power_at(-70);
  return mean_above(powers, std::max(gate, mean_above(powers, gate) / 10));
}

}  // namespace

void set_peak(float* samples, int64_t count, double peak) {
  const double found = sample_loops().peak(samples, count);
  if (found > kSilent) sample_loops().scale(samples, count, peak / found);
}

void set_loudness(float* samples, int64_t count, int sample_rate, const Biquad* weighting,
                  double lufs) {
  const double power = gated_power(samples, count, sample_rate, weighting);
  if (power > 0) sample_loops().scale(samples, count, std::sqrt(power_at(lufs) / power));
}

void mix_noise(float* samples, int64_t count, const float* noise, int64_t noise_count,
               NoiseMix mix) {
  const SampleLoops& loops = sample_loops();
  int64_t first = 0, end = count, sounding = count;
  if (noise_count < count && mix.repeats) {
    first = -static_cast<int64_t>(mix.place * noise_count);
  } else if (noise_count < count) {
    first = mix.place * (count - noise_count + 1);
    end = first + 1, sounding = noise_count;
  }
  const auto for_each_copy = [&](auto work) {
    for (int64_t start = first; start < end; start += noise_count) {
      const int64_t from = std::max<int64_t>(start, 0);
      work(samples + from, std::min(start + noise_count, count) - from, noise + (from - start));
    }
  };
  double energy = 0;
  for_each_copy(
      [&](float*, int64_t size, const float* part) { energy += loops.energy(part, size); });
  if (!(energy > kSilent)) return;
  const float gain =
      mix.amplitude_ratio * std::sqrt(loops.energy(samples, count) / count * sounding / energy);
  for_each_copy(
      [&](float* at, int64_t size, const float* part) { loops.add_scaled(at, size, part, gain); });
}

SampleSpan loud_span(const float* samples, int64_t count, int64_t frame_length, int64_t hop_length,
                     double top_db) {
  std::vector<double> powers((count - frame_length % 2) / hop_length + 1);
  for (size_t frame = 0; frame < powers.size(); ++frame) {
    const int64_t start = static_cast<int64_t>(frame) * hop_length - frame_length / 2;
    const int64_t first = std::max<int64_t>(start, 0), end = std::min(start + frame_length, count);
    powers[frame] =
        std::max(sample_loops().energy(samples + first, end - first) / frame_length, 1e-10);
  }
  const double gate = *std::max_element(powers.begin(), powers.end()) * std::pow(10, -top_db / 10);
  const auto is_loud = [&](double power) { return power > gate; };
  const int64_t first = std::find_if(powers.begin(), powers.end(), is_loud) - powers.begin();
  const int64_t end = powers.rend() - std::find_if(powers.rbegin(), powers.rend(), is_loud);
  return {first * hop_length, std::min(end * hop_length, count) - first * hop_length};
}

}  // namespace fastio
