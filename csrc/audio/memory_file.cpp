#include "audio/memory_file.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace fastio {
namespace {

thread_local struct {
  const uint8_t* data;
  int64_t size;
  int64_t position;
} file;

int64_t seek(int64_t offset, int whence, void*) {
  const int64_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? file.position : file.size;
  int64_t position;
  if (__builtin_add_overflow(origin, offset, &position) || position < 0) return -1;
  return file.position = position;
}

int64_t read(void* out, int64_t count, void*) {
  count = std::min(count, file.size - file.position);
  if (count <= 0) return 0;
  std::memcpy(out, file.data + file.position, count);
  file.position += count;
  return count;
}

constexpr FileCallbacks kCallbacks{[](void*) { return file.size; }, seek, read, nullptr,
                                   [](void*) { return file.position; }};

}  // namespace

const FileCallbacks* open_memory_file(const uint8_t* data, int64_t size_bytes) {
  file = {data, size_bytes, 0};
  return &kCallbacks;
}

}  // namespace fastio
