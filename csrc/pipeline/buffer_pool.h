// Reuses the memory of batches, since fresh pages cost more to fault in than to fill.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace fastio {

// Serves one batch key, so its buffers are all of a similar size. Thread-safe and fork-safe.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  ~BufferPool() { trim(); }

  // Uninitialised, aligned to a cache line, and back in the pool once its last owner dies.
  std::shared_ptr<void> acquire(size_t bytes);
  // Frees the idle buffers.
  void trim();
  size_t idle_bytes() const;

 private:
  struct Block {
    void* memory;
    size_t bytes;
  };

  Block take_idle(size_t bytes);
  void give_back(Block block);

  std::vector<Block> idle_;  // by rising size
  size_t idle_bytes_ = 0;
};

}  // namespace fastio
