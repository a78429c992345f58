#include "pipeline/steps.h"

#include <algorithm>
#include <cmath>

#include "augment/low_pass.h"

namespace fastio {
namespace {

// Read beyond what a clip needs, since times are rounded to samples at another rate.
constexpr double kSpareSeconds = 0.002;

std::unique_ptr<Sound> read_sound(const std::vector<Part>& parts, int sample_rate, Worker& worker) {
  const StageSeconds before = worker.seconds;
  auto sound = std::make_unique<Sound>();
  try {
    for (const Part& part : parts) {
      PartReader reader(part, {sample_rate}, worker);
      const size_t start = sound->samples.size();
      sound->samples.resize(start + reader.samples());
      reader.read({0, reader.samples()}, &sound->samples[start], worker);
    }
  } catch (const PartError& error) {
    throw SideRowError(error.what(), error.part);
  }
  worker.seconds = before;  // This time counts as augmentation.
  return sound;
}

// Calls `use` with the row's sound, which `make` gives if the cache lacks it.
template <typename Make, typename Use>
void with_sound(const SideRow& side, Make make, Use use) {
  if (const Sound* cached = side.cache->find(side.row)) return use(*cached);
  std::unique_ptr<Sound> sound = make();
  use(*sound);
  side.cache->offer(side.row, sound);
}

int64_t loudest(const float* samples, int64_t count) {
  const auto quieter = [](float a, float b) { return std::abs(a) < std::abs(b); };
  return std::max_element(samples, samples + count, quieter) - samples;
}

}  // namespace

void GainStep::apply(Signal& signal, Worker&) const {
  if (sets_peak_) return set_peak(signal.samples, signal.count, gain_);
  sample_loops().scale(signal.samples, signal.count, gain_);
}

void LoudnessStep::apply(Signal& signal, Worker&) const {
  set_loudness(signal.samples, signal.count, signal.sample_rate, weighting_, lufs_);
}

void WhiteNoiseStep::apply(Signal& signal, Worker&) const {
  sample_loops().add_random(signal.samples, signal.count, quantiles_, gain_, random_key_);
}

void ClippingStep::apply(Signal& signal, Worker&) const {
  const float peak = sample_loops().peak(signal.samples, signal.count);
  sample_loops().clamp(signal.samples, signal.count, peak * part_of_peak_);
}

void LowPassStep::apply(Signal& signal, Worker& worker) const {
  const std::vector<float> taps = low_pass_taps(edge_);
  float* const out = reserve_floats(worker.buffers.spare, signal.count);
  Convolver(taps.data(), taps.size()).run(signal.samples, signal.count, taps.size() / 2, out);
  std::copy_n(out, signal.count, signal.samples);  // Zeros may follow there, to fill a segment.
}

void CodecStep::apply(Signal& signal, Worker& worker) const {
  if (!there_.is_needed()) return round_trip(codec_, signal.samples, signal.count);
  const SampleSpan own = {0, signal.count}, coded = {0, there_.length(signal.count)};
  float* const samples = reserve_floats(worker.buffers.spare, coded.count);
  there_.run(worker.host, {signal.samples, own, own.count}, coded, samples);
  round_trip(codec_, samples, coded.count);
  back_.run(worker.host, {samples, coded, coded.count}, own, signal.samples);
}

void HostStep::apply(Signal& signal, Worker& worker) const {
  const FrameRow row = {signal.samples, signal.count, signal.count, 0, false, 0};
  worker.host.call(&Host::transform, function_, row);
}

// Rounded down, so that no clip outgrows its plan.
int64_t SpeedStep::length(int64_t samples) const {
  return std::max<int64_t>(samples * conversion_.to_rate / conversion_.from_rate, 1);
}

void SpeedStep::apply(Signal& signal, Worker& worker) const {
  const int64_t count = length(signal.count);
  float* const out = reserve_floats(worker.buffers.spare, count);
  conversion_.run(worker.host, {signal.samples, {0, signal.count}, signal.count}, {0, count}, out);
  std::swap(worker.buffers.signal, worker.buffers.spare);
  signal.samples = out, signal.count = count;
}

SoundCache::~SoundCache() {
  for (const Sound* sound : sounds_) delete sound;
}

void SoundCache::offer(size_t row, std::unique_ptr<Sound>& sound) {
  const size_t bytes = sizeof(Sound) + sound->samples.capacity() * sizeof(float) +
                       (sound->convolver ? sound->convolver->size_bytes() : 0);
  const Sound* none = nullptr;
  if ((size_bytes_ += bytes) <= max_bytes_ &&
      sounds_.at(row).compare_exchange_strong(none, sound.get())) {
    sound.release();
  } else {
    size_bytes_ -= bytes;
  }
}

void NoiseStep::apply(Signal& signal, Worker& worker) const {
  const auto add = [&](const Sound& noise, double place) {
    const int64_t size = noise.samples.size(), spare = std::max<int64_t>(size - signal.count, 0);
    const int64_t first = place * (spare + 1);
    mix_noise(signal.samples, signal.count, noise.samples.data() + first, size - first, mix_);
  };
  if (!long_seconds_) {
    const auto read = [&] { return read_sound(noise_.parts, signal.sample_rate, worker); };
    return with_sound(noise_, read, [&](const Sound& noise) { add(noise, place_); });
  }
  Part stretch = noise_.parts.at(0);
  const double seconds = static_cast<double>(signal.count) / signal.sample_rate + kSpareSeconds;
  if (seconds < long_seconds_) {
    stretch.offset_seconds += place_ * (long_seconds_ - seconds);
    stretch.crop_seconds = seconds, stretch.listed_seconds = -1;
  }
  add(*read_sound({stretch}, signal.sample_rate, worker), 0);
}

void ReverbStep::apply(Signal& signal, Worker& worker) const {
  const auto analyse = [&] {
    std::unique_ptr<Sound> response = read_sound(response_.parts, signal.sample_rate, worker);
    const std::vector<float> taps = std::move(response->samples);
    response->delay = loudest(taps.data(), taps.size());
    try {
      if (taps[response->delay] == 0) throw ClipError("this impulse response is silent");
      response->convolver.emplace(taps.data(), taps.size());
    } catch (const ClipError& error) {
      throw SideRowError(error.what(), response_.parts[0].handle);
    }
    return response;
  };
  with_sound(response_, analyse, [&](const Sound& response) {
    float* const wet = reserve_floats(worker.buffers.spare, signal.count);
    response.convolver->run(signal.samples, signal.count, aligns_ ? response.delay : 0, wet);
    const SampleLoops& loops = sample_loops();
    const double wet_energy = loops.energy(wet, signal.count);
    if (!(wet_energy > 0)) return;
    const float gain = keeps_power_
                           ? std::sqrt(loops.energy(signal.samples, signal.count) / wet_energy)
                           : 1 / loops.peak(wet, signal.count);
    std::transform(wet, wet + signal.count, signal.samples, [=](float x) { return x * gain; });
  });
}

void FeatureStep::apply(const FrameRow& row, const Host& host) const {
  if (!function) return mask_frames(masks, random_key, row);
  host.call(&Host::transform, function, row);
}

}  // namespace fastio
