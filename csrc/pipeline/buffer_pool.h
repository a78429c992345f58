// Reuses the memory of batches, since fresh pages cost more to fault in than to fill.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>

namespace fastio {

// Serves one batch key. Thread-safe and fork-safe.
//
// Batches differ in size, so the idle block is often too small while another has pages to spare.
// Those pages are then moved over. Fresh ones are faulted in only until a buffer comes back, so the
// pool grows in the time that a worker has to spare.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // Uninitialised, aligned to a cache line, and back in the pool once its last owner dies.
  // `meanwhile` is called between page faults, for work that is more urgent.
  std::shared_ptr<void> acquire(size_t bytes, const std::function<void()>& meanwhile);
  // Frees the idle buffers.
  void trim();
  size_t idle_bytes() const;

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t mapped_bytes;
    size_t touched_bytes = 0;  // from its start; the pages after those cost nothing
    size_t used_bytes = 0;     // 0 while it is idle
    bool is_growing = false;   // so it holds nothing yet, and an older block may take its pages
  };
  using Blocks = std::list<Block>;

  // The caller of these four holds the lock.
  Blocks::iterator first_in_use();
  Blocks::iterator best_idle(size_t bytes);
  void gather_pages(Block& block);
  size_t count_idle_bytes() const;

  void give_back(Blocks::iterator block);

  Blocks blocks_;  // the idle ones, then those in use from the newest to the oldest
};

}  // namespace fastio
