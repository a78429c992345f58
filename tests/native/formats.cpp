// Every format through its reader, whole, in segments and damaged, on two threads, for the
// sanitizers. The arguments are a folder from fuzz/seeds.py and the path of FFmpeg's library.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "audio/ffmpeg/clip.h"
#include "audio/ogg/opus.h"
#include "audio/reader.h"
#include "check.h"
#include "error.h"

using namespace fastio;

namespace {

constexpr AudioLimits kLimits{600, 64, 768'000};
constexpr int kDamagedCopies = 8;

double energy_of(const std::vector<float>& samples) {
  double energy = 0;
  for (const double sample : samples) energy += sample * sample;
  return energy;
}

// The energy of all of it, or -1 if no decoder of this kind covers it.
double read_natively(const AudioSource& source) {
  const auto reader = open_audio(source, kLimits);
  if (!reader) return -1;
  const AudioInfo info = reader->info();
  const SampleSpan all = select_span(info, 0, -1, kLimits);
  std::vector<float> whole(info.channels * all.count, NAN);
  reader->read(all, kAllChannels, whole.data());
  const SampleSpan half{all.count / 2, all.count - all.count / 2};
  std::vector<float> segment(half.count, NAN);
  reader->read(half, info.channels - 1, segment.data());
  CHECK(std::isfinite(energy_of(segment)));
  if (const auto lower = open_audio(source, kLimits, 16000)) {
    segment.assign(lower->info().samples, NAN);
    lower->read({0, lower->info().samples}, 0, segment.data());
    CHECK(std::isfinite(energy_of(segment)));
  }
  return energy_of(whole);
}

double read_with_ffmpeg(const AudioSource& source) {
  const auto clip = ffmpeg::Clip::open(source, kLimits);
  const SampleSpan all = select_span(clip->info(), 0, -1, kLimits);
  clip->read({all.count * 3 / 4, 1});
  return energy_of(clip->read(all));
}

void check_file(const std::filesystem::path& path) {
  const bool is_native = path.filename().string().rfind("ffmpeg", 0) != 0;
  const auto read = is_native ? read_natively : read_with_ffmpeg;
  try {
    const double energy = read({path.string()});
    if (!(energy > 0 && std::isfinite(energy))) throw ClipError("it gave no sound");
  } catch (const ClipError& error) {
    std::printf("FAILED %s: %s\n", path.c_str(), error.what());
    std::exit(1);
  }
  std::ifstream file(path, std::ios::binary);
  const std::vector<uint8_t> content(std::istreambuf_iterator<char>(file), {});
  std::mt19937 random(content.size());
  for (int copy = 0; copy < kDamagedCopies; ++copy) {
    const size_t size = copy % 2 ? 1 + random() % content.size() : content.size();
    std::vector<uint8_t> damaged(content.begin(), content.begin() + size);
    damaged[random() % size] = random();
    try {
      read({"", 0, int64_t(size), damaged.data()});
    } catch (const ClipError&) {
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  CHECK(count == 3);
  ffmpeg::set_candidates({arguments[2]});
  CHECK(ffmpeg::library() && !use_libopus("libopus.so.0").empty());
  const std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(arguments[1]),
                                                 {});
  CHECK(paths.size() > 100);
  const auto check_half = [&](size_t first) {
    for (size_t i = first; i < paths.size(); i += 2) check_file(paths[i]);
  };
  std::thread other(check_half, 1);
  check_half(0);
  other.join();
  std::printf("formats: %zu files decoded\n", paths.size());
}
