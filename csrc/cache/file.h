// An open file. Failures throw a std::runtime_error that holds the cause.
#pragma once

#include <cstdint>
#include <string>

namespace fastio {

class File {
 public:
  File(const std::string& path, int flags);
  File(const File&) = delete;
  ~File();

  uint64_t size() const;
  // Exactly `bytes`, or throws.
  void read(uint64_t position, size_t bytes, void* out) const;
  void write(uint64_t position, size_t bytes, const void* data) const;
  void sync() const;
  // Starts writing a range to the disk without waiting, where the system can.
  void start_sync(uint64_t position, uint64_t bytes) const;
  // Takes or gives up an advisory lock, where the file system has them.
  void set_locked(bool locked) const;
  // Throws if the disk is nearly full, since a checkpoint needs the rest more than a cache does.
  void require_spare_space() const;

 private:
  int descriptor_;
};

struct FileState {
  int64_t size_bytes;  // -1 if there is no such regular file
  int64_t modified_ns, changed_ns;
};

FileState file_state(const char* path);

}  // namespace fastio
