// Every format through its reader, whole, in segments, by ranges and damaged, on two threads, for
// the sanitizers. The arguments are a folder from fuzz/seeds.py and the path of FFmpeg's library.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <utility>

#include "audio/ffmpeg/clip.h"
#include "audio/ogg/opus.h"
#include "audio/reader.h"
#include "check.h"
#include "error.h"

using namespace fastio;

namespace {

constexpr AudioLimits kLimits{600, 64, 768'000};
constexpr int kDamagedCopies = 8;
constexpr int64_t kPageBytes = 1024;

std::atomic<int> partial_reads = 0;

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

// What storage/recordings.py does over a network.
class RangedFile {
 public:
  explicit RangedFile(const std::vector<uint8_t>& content)
      : content_(content), is_held_(content.size() / kPageBytes + 1) {
    stored_.reserve(content.size());  // A source with null data is a file.
  }

  AudioSource with(const TimeSpans& spans) {
    for (;;) {
      const auto partial = std::make_shared<PartialFile>(content_.size(), pieces_, table_);
      const AudioSource source{"", 0, int64_t(stored_.size()), stored_.data(), partial};
      try {
        probe_audio(source, kLimits);
        find_missing_bytes(source, kLimits, spans);
      } catch (const ClipError&) {
      }
      if (partial->missing().empty()) return source;
      for (const ByteRange range : partial->missing()) fetch(range);
      table_ = stored_.size() < content_.size() ? partial->saved_table() : "";
    }
  }

 private:
  void fetch(ByteRange range) {
    for (int64_t page = range.start / kPageBytes; page * kPageBytes < range.stop; ++page) {
      if (std::exchange(is_held_[page], true)) continue;
      const int64_t start = page * kPageBytes;
      const int64_t stop = std::min<int64_t>(start + kPageBytes, content_.size());
      pieces_.push_back({start, stop, int64_t(stored_.size())});
      stored_.insert(stored_.end(), content_.begin() + start, content_.begin() + stop);
    }
  }

  const std::vector<uint8_t>& content_;
  std::vector<char> is_held_;
  std::vector<uint8_t> stored_;
  std::vector<PartialFile::Piece> pieces_;
  std::string table_;
};

// Empty if the span is refused.
std::vector<float> read_span(const AudioSource& source, double offset, double duration) try {
  const auto reader = open_audio(source, kLimits);
  if (!reader) return {};
  const SampleSpan span = select_span(reader->info(), offset, duration, kLimits);
  std::vector<float> samples(span.count, NAN);
  reader->read(span, 0, samples.data());
  return samples;
} catch (const ClipError&) {
  return {};
}

// Whether a span that is read by ranges is the same. They may miss damage outside it.
bool ranges_agree(const std::vector<uint8_t>& content, double offset, double duration) {
  RangedFile file(content);
  const AudioSource source = file.with({{offset, duration}});
  partial_reads += !source.partial->is_whole();
  const std::vector<float> samples = read_span(source, offset, duration);
  return samples == read_span({"", 0, int64_t(content.size()), content.data()}, offset, duration);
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
  const AudioInfo info = is_native ? *probe_audio({path.string()}, kLimits) : AudioInfo{1, 0, 0};
  const double span_seconds = 0.1 * info.samples / info.sample_rate;
  for (const int tenth : {0, 4, 9}) {
    if (is_native && !ranges_agree(content, tenth * span_seconds, span_seconds)) {
      std::printf("FAILED %s: tenth %d differs when it is read by ranges\n", path.c_str(), tenth);
      std::exit(1);
    }
  }
  for (int copy = 0; copy < kDamagedCopies; ++copy) {
    const size_t size = copy % 2 ? 1 + random() % content.size() : content.size();
    std::vector<uint8_t> damaged(content.begin(), content.begin() + size);
    damaged[random() % size] = random();
    if (is_native) {  // Headers and indexes lie at the ends.
      std::vector<uint8_t> at_an_end = damaged;
      const size_t inward = random() % std::min<size_t>(size, 300);
      at_an_end[copy % 4 ? inward : size - 1 - inward] = random();
      ranges_agree(at_an_end, copy * span_seconds, span_seconds);
    }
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
  CHECK(partial_reads >= 18);
  std::printf("formats: %zu files decoded, %d spans by ranges\n", paths.size(),
              partial_reads.load());
}
