#include "pipeline/buffer_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>

namespace fastio {
namespace {

// Idle blocks were all in use at once, so keeping them does not raise the peak. The bound only has
// to give memory back after a caller has held on to many batches.
constexpr size_t kMaxIdleBytes = 1 << 30;
constexpr size_t kAlwaysKeptBlocks = 4;
// malloc reuses smaller blocks well, and a mapping each would exhaust the kernel's map count.
constexpr size_t kSmallestPooledBytes = 256 << 10;
constexpr size_t kHugePageBytes = 2 << 20;
// A batch that is kept holds at most this many times its size.
constexpr size_t kMaxOversize = 8;

// One lock for all pools, so that fork can hold it and the child never inherits it locked.
std::mutex pools_mutex;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pools_mutex.lock(); }, [] { pools_mutex.unlock(); }, [] { pools_mutex.unlock(); });

void* map_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

// Keeps the pages that are already faulted in, where the system can. Frees them if it throws.
void* grow_pages(void* memory, size_t bytes, size_t grown_bytes) {
  if (memory) {
#ifdef MREMAP_MAYMOVE
    void* const grown = mremap(memory, bytes, grown_bytes, MREMAP_MAYMOVE);
    if (grown != MAP_FAILED) return grown;
#endif
    munmap(memory, bytes);
  }
  return map_pages(grown_bytes);
}

std::shared_ptr<void> allocate_small(size_t bytes) {
  void* memory = std::aligned_alloc(64, bytes / 64 * 64 + 64);
  if (!memory) throw std::bad_alloc();
  return {memory, std::free};
}

}  // namespace

std::shared_ptr<void> BufferPool::acquire(size_t bytes) {
  if (bytes < kSmallestPooledBytes) return allocate_small(bytes);
  Block block = take_idle(bytes);
  if (block.bytes < bytes) {
    // Growing a block that is too small keeps their number at what is in use at once.
    const size_t unit = bytes < kHugePageBytes ? kSmallestPooledBytes : kHugePageBytes;
    const size_t grown_bytes = (bytes + unit - 1) / unit * unit;
    block = {grow_pages(block.memory, block.bytes, grown_bytes), grown_bytes};
  }
  const auto release = [block, owner = weak_from_this()](void*) {
    if (const auto pool = owner.lock()) return pool->give_back(block);
    munmap(block.memory, block.bytes);
  };
  return {block.memory, release};
}

// The smallest block that suits, or else the largest that is too small, or else none.
BufferPool::Block BufferPool::take_idle(size_t bytes) {
  const std::lock_guard lock(pools_mutex);
  auto found = std::find_if(idle_.begin(), idle_.end(), [&](Block b) { return b.bytes >= bytes; });
  if (found == idle_.end() || found->bytes > bytes * kMaxOversize) {
    if (found == idle_.begin()) return {nullptr, 0};
    --found;
  }
  const Block block = *found;
  idle_.erase(found);
  idle_bytes_ -= block.bytes;
  return block;
}

void BufferPool::give_back(Block block) {
  {
    const std::lock_guard lock(pools_mutex);
    if (idle_.size() < kAlwaysKeptBlocks || idle_bytes_ + block.bytes <= kMaxIdleBytes) {
      const auto smaller = [](Block a, Block b) { return a.bytes < b.bytes; };
      idle_.insert(std::lower_bound(idle_.begin(), idle_.end(), block, smaller), block);
      idle_bytes_ += block.bytes;
      return;
    }
  }
  munmap(block.memory, block.bytes);
}

void BufferPool::trim() {
  std::vector<Block> blocks;
  {
    const std::lock_guard lock(pools_mutex);
    blocks.swap(idle_);
    idle_bytes_ = 0;
  }
  for (const Block block : blocks) munmap(block.memory, block.bytes);
}

size_t BufferPool::idle_bytes() const {
  const std::lock_guard lock(pools_mutex);
  return idle_bytes_;
}

}  // namespace fastio
