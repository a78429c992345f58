// Working memory that a thread keeps from one clip to the next.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace fastio {

class Scratch {
 public:
  // Uninitialised and aligned to a cache line. Earlier contents are not kept.
  void* reserve(size_t bytes) {
    if (bytes > capacity_bytes_) {
      release();
      memory_.reset(new Line[(bytes + bytes / 4) / sizeof(Line) + 1]);
      capacity_bytes_ = bytes + bytes / 4;
    }
    return memory_.get();
  }

  // One very long clip should not cost its memory for the rest of the run.
  void release_if_large() {
    if (capacity_bytes_ > kKeptBytes) release();
  }

 private:
  static constexpr size_t kKeptBytes = 32 << 20;

  struct alignas(64) Line {
    std::byte bytes[64];
  };

  void release() {
    memory_.reset();
    capacity_bytes_ = 0;
  }

  std::unique_ptr<Line[]> memory_;
  size_t capacity_bytes_ = 0;
};

}  // namespace fastio
