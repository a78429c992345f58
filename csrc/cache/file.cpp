#include "cache/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace fastio {
namespace {

constexpr uint64_t kSpareBytes = 1 << 30;
constexpr uint64_t kSpareDivisor = 50;  // Small disks keep a fiftieth instead.

template <typename Call>
auto checked(Call call) {
  for (;;) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) throw std::runtime_error(std::generic_category().message(errno));
  }
}

}  // namespace

File::File(const std::string& path, int flags)
    : descriptor_(checked([&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); })) {}

File::~File() { close(descriptor_); }

uint64_t File::size() const {
  struct stat status;
  checked([&] { return fstat(descriptor_, &status); });
  return status.st_size;
}

void File::read(uint64_t position, size_t bytes, void* out) const {
  for (size_t done = 0; done < bytes;) {
    char* const rest = static_cast<char*>(out) + done;
    const auto count =
        checked([&] { return pread(descriptor_, rest, bytes - done, position + done); });
    if (count == 0) throw std::runtime_error("the file is cut off");
    done += count;
  }
}

void File::write(uint64_t position, size_t bytes, const void* data) const {
  for (size_t done = 0; done < bytes;) {
    const char* const rest = static_cast<const char*>(data) + done;
    done += checked([&] { return pwrite(descriptor_, rest, bytes - done, position + done); });
  }
}

void File::sync() const {
  // EINVAL is a file system that has no such operation.
  checked([&] { return fsync(descriptor_) == 0 || errno == EINVAL ? 0 : -1; });
}

void File::start_sync([[maybe_unused]] uint64_t position, [[maybe_unused]] uint64_t bytes) const {
#ifdef SYNC_FILE_RANGE_WRITE
  sync_file_range(descriptor_, position, bytes, SYNC_FILE_RANGE_WRITE);
#endif
}

void File::set_locked(bool locked) const { flock(descriptor_, locked ? LOCK_EX : LOCK_UN); }

void File::require_spare_space() const {
  struct statvfs disk;
  if (fstatvfs(descriptor_, &disk) != 0) return;
  const uint64_t unit = disk.f_frsize, free_bytes = disk.f_bavail * unit;
  if (free_bytes < std::min(kSpareBytes, disk.f_blocks * unit / kSpareDivisor)) {
    throw std::runtime_error("only " + std::to_string(free_bytes / 1000000) +
                             " MB are left on the disk");
  }
}

FileState file_state(const char* path) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return {-1, 0, 0};
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  const auto in_ns = [](timespec time) { return time.tv_sec * int64_t{1000000000} + time.tv_nsec; };
  return {status.st_size, in_ns(modified), in_ns(changed)};
}

}  // namespace fastio
