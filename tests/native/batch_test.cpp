// Many threads building batches from one recipe, pool and cache, for the sanitizers.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "batch/batch_job.h"
#include "cache/folder_store.h"
#include "check.h"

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

std::vector<BuiltOutput> build(const Recipe& recipe, const std::string& folder, int first_clip) {
  BatchJob job(recipe, kClips - first_clip);
  for (int clip = first_clip; clip < kClips; ++clip) {
    Row& row = job.rows[clip - first_clip];
    job.look_up(clip - first_clip, {{uint64_t(clip), 1}, 1});
    if (row.state == RowState::kCached) continue;
    row.source.path = folder + "/" + std::to_string(clip) + ".wav";
    row.state = RowState::kUnopened;
  }
  CHECK(job.run(/*skip_failures=*/true));
  return job.outputs;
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
      CHECK(audio.values.get()[row * audio.width + position] == expected);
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
  const FrontEnd waveform({1}, 0);
  FrontEnd spectrum({1}, {64, 64, kHop, 16, Edge::kReflect}, 0, std::vector(64, 1.0).data());
  HeadSettings head = {};
  head.inverse_std = 1;
  spectrum.add_head(head, nullptr, nullptr);

  std::vector<BuiltOutput> kept[kThreads];
  {
    Recipe recipe = {kRate, {60, 2, kRate}};
    recipe.add(&waveform, {1});
    recipe.add(&spectrum, {4});
    recipe.audio_store = std::make_shared<FolderStore>(folder, "store");
    std::vector<std::thread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        kept[thread] = build(recipe, folder, thread);
        for (int step = 0; step < 20; ++step) {
          check_batch(build(recipe, folder, step % 8), step % 8);
          recipe.audio_store->refresh();
          if (step % 7 == 0) recipe.outputs[0].pool->trim();
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(recipe.audio_store->entry_count() >= kClips - 1);
  }
  for (int thread = 0; thread < kThreads; ++thread) check_batch(kept[thread], thread);
  std::filesystem::remove_all(folder);
  std::puts("batch_test passed");
}
