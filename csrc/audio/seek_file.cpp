#include "audio/seek_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <random>
#include <stdexcept>

#include "cache/checksum.h"
#include "cache/file.h"

namespace fastio {
namespace {

constexpr int64_t kMagic = 0x314B4545534F4946;  // "FIOSEEK1"
constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kMinBlockPoints = 32;
constexpr uint64_t kMaxCount = 1 << 20;

struct Head {
  int64_t magic;
  FileStamp stamp;
  SeekPoint first_point;
  uint64_t facts;
  uint64_t blocks;
  uint64_t block_points;
};
static_assert(sizeof(Head) == 12 * kWordBytes);

}  // namespace

std::shared_ptr<SeekFile> SeekFile::open(const std::string& path, const FileStamp& stamp) try {
  if (access(path.c_str(), R_OK) != 0) return nullptr;  // The usual case is spared an exception.
  const File file(path, O_RDONLY);
  Head head;
  file.read(0, sizeof head, &head);
  if (head.magic != kMagic || !(head.stamp == stamp) || !head.blocks || !head.block_points ||
      std::max({head.facts, head.blocks, head.block_points}) > kMaxCount) {
    return nullptr;
  }
  std::vector<int64_t> words(head.facts + head.blocks + 1);
  file.read(sizeof head, words.size() * kWordBytes, words.data());
  const uint32_t checksum =
      crc32c(words.data(), (words.size() - 1) * kWordBytes, crc32c(&head, sizeof head));
  if (words.back() != checksum) return nullptr;

  auto table = std::make_shared<SeekFile>();
  table->path_ = path;
  table->facts_.assign(words.begin(), words.begin() + head.facts);
  table->block_starts_.assign(words.begin() + head.facts, words.end() - 1);
  table->first_point_ = head.first_point;
  table->head_bytes_ = sizeof head + words.size() * kWordBytes;
  table->block_points_ = head.block_points;
  table->head_checksum_ = checksum;
  return table;
} catch (const std::runtime_error&) {
  return nullptr;
}

bool SeekFile::write(const std::string& path, const FileStamp& stamp, const Scan& scan) {
  const int64_t count = scan.points.size();
  // With this size the head and a block are about equally long, and their sum is least.
  const int64_t step = std::max<int64_t>(kMinBlockPoints, std::sqrt(count / 2));
  const Head head{kMagic,
                  stamp,
                  scan.points[0],
                  scan.facts.size(),
                  uint64_t((count + step - 1) / step),
                  uint64_t(step + 1)};
  std::vector<int64_t> words(sizeof head / kWordBytes);
  std::memcpy(words.data(), &head, sizeof head);
  words.insert(words.end(), scan.facts.begin(), scan.facts.end());
  for (int64_t first = 0; first < count; first += step) words.push_back(scan.points[first].sample);
  const uint32_t head_checksum = crc32c(words.data(), words.size() * kWordBytes);
  words.push_back(head_checksum);
  for (int64_t first = 0; first < count; first += step) {
    const size_t start = words.size();
    for (int64_t i = first; i <= first + step; ++i) {
      const SeekPoint point = scan.points[std::min(i, count - 1)];
      words.insert(words.end(), {point.sample, point.byte});
    }
    words.push_back(crc32c(&words[start], (words.size() - start) * kWordBytes, head_checksum));
  }

  std::string partial;
  try {
    partial = path + '.' + std::to_string(std::random_device()()) + ".partial";
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    {
      const File file(partial, O_WRONLY | O_CREAT | O_EXCL);
      file.require_spare_space();
      file.write(0, words.size() * kWordBytes, words.data());
    }
    std::filesystem::rename(partial, path);
    return true;
  } catch (const std::runtime_error&) {
    unlink(partial.c_str());
    return false;
  }
}

const std::vector<SeekPoint>& SeekFile::points_around(int64_t sample) {
  const auto next = std::upper_bound(block_starts_.begin() + 1, block_starts_.end(), sample);
  const int64_t block = next - block_starts_.begin() - 1;
  if (block == loaded_block_) return points_;
  loaded_block_ = block;
  const int64_t point_bytes = block_points_ * sizeof(SeekPoint);
  const int64_t block_bytes = point_bytes + kWordBytes;
  try {
    // Opened again, so that a reader which waits for its turn holds one descriptor, not two.
    points_.resize(block_points_ + 1);
    File(path_, O_RDONLY).read(head_bytes_ + block * block_bytes, block_bytes, points_.data());
    const int64_t checksum = points_.back().sample;
    points_.pop_back();
    if (checksum == crc32c(points_.data(), point_bytes, head_checksum_)) return points_;
  } catch (const std::runtime_error&) {
  }
  unlink(path_.c_str());
  return points_ = {first_point_};
}

}  // namespace fastio
