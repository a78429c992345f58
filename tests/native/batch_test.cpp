// Many threads building batches from one recipe, pool and cache, for the sanitizers.
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "cache/folder_store.h"
#include "check.h"
#include "pipeline/batch_job.h"

using namespace fastio;

namespace {

constexpr int kClips = 12, kThreads = 4, kRate = 16000, kHop = 32;
constexpr int kMissingClip = 5;

int samples_in(int clip) { return 9000 + 997 * clip; }
int16_t sample_at(int clip, int position) { return (position * 31 + clip * 1009) % 20000 - 10000; }

void write_wav(const std::string& path, int clip) {
  std::ofstream file(path, std::ios::binary);
  const auto put = [&](auto value) { file.write(reinterpret_cast<char*>(&value), sizeof value); };
  file << "RIFF", put(36 + 2 * samples_in(clip)), file << "WAVEfmt ", put(16);
  put(int16_t{1}), put(int16_t{1}), put(kRate), put(2 * kRate), put(int16_t{2}), put(int16_t{16});
  file << "data", put(2 * samples_in(clip));
  for (int position = 0; position < samples_in(clip); ++position) put(sample_at(clip, position));
}

struct Setup {
  std::string folder;
  Recipe recipe;
  std::vector<Slot> slots;
};

Part part_of(const Setup& setup, int clip) {
  return {{setup.folder + "/" + std::to_string(clip) + ".wav"}, {60, 2, kRate}};
}

std::vector<BuiltOutput> build(const Setup& setup, int first_clip,
                               std::vector<const WaveformStep*> steps = {}) {
  static RowQueue queue;
  constexpr size_t kMinSharedBytes = 700'000;  // about half of the batches
  BatchJob job(setup.slots, kClips - first_clip, Host{}, queue, kMinSharedBytes);
  for (int number = first_clip; number < kClips; ++number) {
    Clip& clip = job.clips.emplace_back(setup.recipe);
    if (!clip.look_up({{{uint64_t(number), 1}, 1}})) clip.set_parts({part_of(setup, number)}, {});
    clip.at_rates[0].steps_before_cut = steps;
  }
  job.run();
  return job.outputs;
}

// Every kind of native step, with sounds that the threads share.
void build_augmented(const Setup& setup, std::shared_ptr<SoundCache> noises,
                     std::shared_ptr<SoundCache> responses, int sound) {
  static const SoxrResampler faster(11, 10, {1408, 132}, {1280, 120}, std::vector(641, 1.0f), {});
  const SpeedStep speed({11, 10, &faster});
  const ReverbStep reverb({responses, size_t(sound), {part_of(setup, sound)}}, true, true);
  static const std::vector<float> quantiles(1 << 16, 0.5f);
  const WhiteNoiseStep white(quantiles.data(), 0.1f, sound);
  const LoudnessStep loudness(-20, {1}, {1});
  const GainStep peak(0.9, true);
  const LowPassStep low_pass(0.01 + 0.04 * sound);
  const ClippingStep clipping(0.5);
  static const SincResampler down(kRate, 8000), up(8000, kRate);
  const CodecStep a_law({CodecName::kALaw, 8000}, {kRate, 8000, &down}, {8000, kRate, &up});
  const NoiseMix add = {0.5, 0.7, sound % 2 == 0};
  const SideRow noise = {noises, size_t(sound), {part_of(setup, sound)}};
  const NoiseStep whole(add, noise, 0.9, 0),
      stretch(add, noise, 0.9, 1.0 * samples_in(sound) / kRate);
  const BuiltOutput audio = build(setup, 6,
                                  {&speed, &reverb, &whole, &stretch, &white, &loudness, &peak,
                                   &low_pass, &clipping, &a_law})[0];
  for (size_t row = 0; row < audio.lengths.size(); ++row) {
    CHECK(audio.lengths[row] == samples_in(6 + row) * 10 / 11);
    const float* samples = static_cast<float*>(audio.values.get()) + row * audio.width;
    for (int64_t i = 0; i < audio.lengths[row]; ++i) CHECK(std::abs(samples[i]) < 10);
  }
}

void check_convolver(int taps, int count, int delay) {
  std::vector<float> response(taps), in(count), out(count);
  for (int i = 0; i < taps; ++i) response[i] = std::sin(0.1 * i * i) / taps;
  for (int i = 0; i < count; ++i) in[i] = std::cos(0.3 * i * i);
  Convolver(response.data(), taps).run(in.data(), count, delay, out.data());
  for (int i = 0; i < count; i += 1 + count / 50) {
    double expected = 0;
    for (int tap = 0; tap < taps; ++tap) {
      const int at = i + delay - tap;
      if (at >= 0 && at < count) expected += double{response[tap]} * in[at];
    }
    CHECK(std::abs(out[i] - expected) < 1e-5);
  }
}

// Each span gets only the input that it asks for, so the sanitizer sees any read beyond that.
void check_spans(const ClipResampler& resampler, int from_rate, int to_rate, int64_t count) {
  const Conversion conversion = {from_rate, to_rate, &resampler};
  std::vector<float> clip(count), whole(conversion.length(count));
  for (int64_t i = 0; i < count; ++i) clip[i] = std::cos(0.3 * i * i);
  const int64_t size = whole.size();
  conversion.run({}, {clip.data(), {0, count}, count}, {0, size}, whole.data());
  for (int64_t first : {int64_t{0}, size / 3, size - 1}) {
    const SampleSpan wanted = {first, std::min<int64_t>(size - first, 3001)};
    const SampleSpan span = conversion.input_of(wanted, count);
    const std::vector<float> input(&clip[span.first], &clip[span.first] + span.count);
    std::vector<float> out(wanted.count);
    conversion.run({}, {input.data(), span, count}, wanted, out.data());
    CHECK(std::equal(out.begin(), out.end(), &whole[first]));
  }
}

void check_masks(int64_t frames, bool time_major) {
  for (uint64_t key = 0; key < 50; ++key) {
    std::vector<float> values(frames * 7, 1.0f);
    const MaskSettings settings = {1, 2, 2, 3, 27, 0.5, true, 0.9, NAN};
    mask_frames(settings, key, {values.data(), frames, frames, 7, time_major, 0});
    for (float value : values) CHECK(std::abs(value - 1) < 1e-5);
  }
}

void check_batch(const std::vector<BuiltOutput>& outputs, int first_clip) {
  const BuiltOutput &audio = outputs[0], &spectrum = outputs[1];
  size_t row = 0;
  for (int clip = first_clip; clip < kClips; ++clip) {
    if (clip == kMissingClip) continue;
    CHECK(audio.lengths[row] == samples_in(clip));
    CHECK(spectrum.lengths[row] == samples_in(clip) / kHop);
    for (int position = 0; position < audio.width; ++position) {
      const float expected = position < samples_in(clip) ? sample_at(clip, position) / 32768.f : 0;
      CHECK(static_cast<float*>(audio.values.get())[row * audio.width + position] == expected);
    }
    ++row;
  }
  CHECK(row == audio.lengths.size());
}

}  // namespace

int main() {
  std::string folder = std::filesystem::temp_directory_path() / "fastio-XXXXXX";
  CHECK(mkdtemp(folder.data()));
  std::filesystem::create_directory(folder + "/store");
  for (int clip = 0; clip < kClips; ++clip) {
    if (clip != kMissingClip) write_wav(folder + "/" + std::to_string(clip) + ".wav", clip);
  }
  for (int taps : {1, 2, 512, 513, 9000}) {
    for (int count : {1, 700, 70000}) check_convolver(taps, count, taps / 3);
  }
  for (int64_t count : {1, 5, 700, 70000}) {
    const SoxrResampler blocks(11, 10, {1408, 132}, {1280, 120}, std::vector(641, 1.0f), {{1, 2}});
    check_spans(blocks, 11, 10, count);
    for (int rate : {8000, 22050, 44101, 96000}) {
      check_spans(SincResampler(rate, kRate), rate, kRate, count);
    }
  }
  for (int64_t frames : {1, 5, 6, 40}) check_masks(frames, false), check_masks(frames, true);
  const FrontEnd waveform({1}, 0);
  FrontEnd spectrum({1}, {64, 64, kHop, 16, Edge::kReflect}, 0, std::vector(64, 1.0).data());
  HeadSettings head = {};
  head.inverse_std = 1;
  spectrum.add_head(head, nullptr, nullptr);

  std::vector<BuiltOutput> kept[kThreads];
  {
    const auto store = std::make_shared<FolderStore>(folder, "store");
    const std::vector<Output> outputs = {{&waveform, waveform.output_shape(0)},
                                         {&spectrum, spectrum.output_shape(0), 4}};
    const Setup setup = {
        folder,
        {{{kRate, outputs, {&waveform, &spectrum}, store}}},
        {{std::make_shared<BufferPool>()}, {std::make_shared<BufferPool>(), ValueType::kFloat16}}};
    const auto noises = std::make_shared<SoundCache>(kClips, 150'000);
    const auto responses = std::make_shared<SoundCache>(kClips, 600'000);
    std::vector<std::thread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        kept[thread] = build(setup, thread);
        for (int step = 0; step < 20; ++step) {
          check_batch(build(setup, step % 8), step % 8);
          store->refresh();
          if (step % 7 == 0) setup.slots[0].pool->trim();
          if (step % 4 == 0) build_augmented(setup, noises, responses, kClips - 1 - step / 4);
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(store->entry_count() >= kClips - 1);
    CHECK(noises->size_bytes() > 0 && noises->size_bytes() <= 150'000);
  }
  for (int thread = 0; thread < kThreads; ++thread) check_batch(kept[thread], thread);
  std::filesystem::remove_all(folder);
  std::puts("batch_test passed");
}
