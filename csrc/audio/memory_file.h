// Bytes in memory as a file for libsndfile. Its MP3 decoder makes several small reads a frame,
// which as system calls cost a sixth of the decode, and as Python callbacks far more.
#pragma once

#include <cstdint>

namespace fastio {

// Laid out as libsndfile's SF_VIRTUAL_IO.
struct FileCallbacks {
  int64_t (*size)(void*);
  int64_t (*seek)(int64_t offset, int whence, void*);
  int64_t (*read)(void* out, int64_t count, void*);
  int64_t (*write)(const void* in, int64_t count, void*);
  int64_t (*tell)(void*);
};

// The soundfile package passes callbacks no context, so they serve the bytes that the calling
// thread gave here last.
const FileCallbacks* open_memory_file(const uint8_t* data, int64_t size_bytes);

}  // namespace fastio
