#include "audio/seek_table.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <unordered_map>

#include "audio/seek_file.h"

namespace fastio {
namespace {

constexpr double kKeptPointsPerSecond = 2;

std::shared_ptr<const Scan> thinned(const Scan& scan, size_t stride) {
  auto result = std::make_shared<Scan>(Scan{scan.facts, {}, scan.seconds, scan.is_stated});
  result->points.reserve(scan.points.size() / stride + 1);
  for (size_t i = 0; i < scan.points.size(); i += stride) result->points.push_back(scan.points[i]);
  return result;
}

std::shared_ptr<const Scan> thinned_for_keeping(const Scan& scan) {
  const double kept = std::max(scan.seconds, 1.0) * kKeptPointsPerSecond;
  return thinned(scan, std::max(1.0, scan.points.size() / kept));
}

// When memory is full, every table loses half its points. Seeks then get slower by degrees, where
// dropping whole tables would make most segments of a shuffled epoch scan their recording again.
class Store {
 public:
  static Store& get() {
    static Store* const store = [] {  // Never destroyed, since threads may outlive main().
      pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                     [] { get().mutex_.unlock(); });
      return new Store;
    }();
    return *store;
  }

  void configure(const std::string& folder, int64_t memory_bytes) {
    const std::lock_guard lock(mutex_);
    folder_ = folder;
    budget_bytes_ = memory_bytes;
    tables_.clear();
    used_bytes_ = 0;
    stride_ = 1;
  }

  // Empty if there is no folder.
  std::string path_of(uint64_t key) {
    char name[48];
    std::snprintf(name, sizeof name, "/seek-tables-v1/%02x/%016" PRIx64, unsigned(key & 0xFF), key);
    const std::lock_guard lock(mutex_);
    return folder_.empty() ? "" : folder_ + name;
  }

  std::shared_ptr<const Scan> find(uint64_t key, const FileStamp& stamp) {
    const std::lock_guard lock(mutex_);
    const auto found = tables_.find(key);
    return found != tables_.end() && found->second.stamp == stamp ? found->second.scan : nullptr;
  }

  void keep(uint64_t key, const FileStamp& stamp, const Scan& scan) {
    const std::lock_guard lock(mutex_);
    drop(tables_.find(key));
    used_bytes_ += size_of(*(tables_[key] = {stamp, thinned(scan, stride_)}).scan);
    while (used_bytes_ > budget_bytes_ && !tables_.empty()) {
      if (used_bytes_ < 2 * kOverheadBytes * int64_t(tables_.size())) {
        drop(tables_.begin());  // Points are no longer what takes the room.
        continue;
      }
      stride_ *= 2;
      used_bytes_ = 0;
      for (auto& [_, table] : tables_)
        used_bytes_ += size_of(*(table.scan = thinned(*table.scan, 2)));
    }
  }

 private:
  static constexpr int64_t kOverheadBytes = 400;  // the facts, the stamp and the allocations

  struct Table {
    FileStamp stamp;
    std::shared_ptr<const Scan> scan;
  };
  using Tables = std::unordered_map<uint64_t, Table>;

  static int64_t size_of(const Scan& scan) {
    return kOverheadBytes + scan.points.size() * sizeof(SeekPoint);
  }

  void drop(Tables::iterator table) {
    if (table == tables_.end()) return;
    used_bytes_ -= size_of(*table->second.scan);
    tables_.erase(table);
  }

  std::mutex mutex_;
  std::string folder_;
  Tables tables_;
  int64_t budget_bytes_ = 0;
  int64_t used_bytes_ = 0;
  size_t stride_ = 1;
};

// FNV-1a. The stamp is left out, so that a changed file's table replaces the old one.
uint64_t key_of(const char* kind, const ByteSource& bytes) {
  std::error_code ignored;
  const std::string name = std::string(kind) + '\0' +
                           std::filesystem::absolute(bytes.path(), ignored).string() + '\0' +
                           std::to_string(bytes.stamp()->start_byte);
  uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : name) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

// A file that changed within the present tick of its file system's clock could change again and
// keep its stamp. Times in whole seconds mean a coarse clock.
bool has_settled(const FileStamp& stamp) {
  using namespace std::chrono;
  const nanoseconds now = system_clock::now().time_since_epoch(), changed(stamp.changed_ns);
  return abs(now - changed) > (changed % 1s == 0s ? 2000ms : 20ms);
}

std::vector<SeekPoint>::const_iterator first_after(const std::vector<SeekPoint>& points,
                                                   int64_t sample) {
  return std::partition_point(points.begin(), points.end(),
                              [&](SeekPoint point) { return point.sample <= sample; });
}

}  // namespace

SeekTable::SeekTable(const ByteSource& bytes, const char* kind, const std::function<Scan()>& scan,
                     const std::function<std::optional<Scan>()>& shortcut) {
  if (PartialFile* const partial = bytes.partial()) {
    if ((in_memory_ = partial->table(kind))) return;
    std::optional<Scan> found = shortcut && bytes.lacks_bytes() ? shortcut() : std::nullopt;
    if (!found) bytes.require({0, bytes.size()});
    in_memory_ = found && found->is_stated ? std::make_shared<Scan>(std::move(*found))
                                           : thinned_for_keeping(found ? *found : scan());
    partial->set_table(kind, in_memory_);
    return;
  }
  if (!bytes.stamp() || bytes.size() < kMinKeptBytes) {
    in_memory_ = std::make_shared<Scan>(scan());
    return;
  }
  Store& store = Store::get();
  const FileStamp& stamp = *bytes.stamp();
  const uint64_t key = key_of(kind, bytes);
  if ((in_memory_ = store.find(key, stamp))) return;
  const std::string path = store.path_of(key);
  if (!path.empty() && (on_disk_ = SeekFile::open(path, stamp))) return;

  const bool may_keep = has_settled(stamp);
  in_memory_ = std::make_shared<Scan>(scan());
  if (!may_keep || in_memory_->seconds < kMinKeptSeconds) return;
  in_memory_ = thinned_for_keeping(*in_memory_);
  if (path.empty() || !SeekFile::write(path, stamp, *in_memory_))
    store.keep(key, stamp, *in_memory_);
}

const std::vector<int64_t>& SeekTable::facts() const {
  return on_disk_ ? on_disk_->facts() : in_memory_->facts;
}

const std::vector<SeekPoint>& SeekTable::points_around(int64_t sample) const {
  return on_disk_ ? on_disk_->points_around(sample) : in_memory_->points;
}

SeekPoint SeekTable::at_or_before(int64_t sample) const {
  const std::vector<SeekPoint>& points = points_around(sample);
  const auto next = first_after(points, sample);
  return next == points.begin() ? *next : next[-1];
}

std::optional<SeekPoint> SeekTable::after(int64_t sample) const {
  const std::vector<SeekPoint>& points = points_around(sample);
  const auto next = first_after(points, sample);
  return next == points.end() ? std::nullopt : std::optional(*next);
}

void set_seek_table_store(const std::string& folder, int64_t memory_bytes) {
  Store::get().configure(folder, memory_bytes);
}

}  // namespace fastio
