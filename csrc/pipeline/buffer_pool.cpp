#include "pipeline/buffer_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <new>

namespace fastio {
namespace {

// Idle blocks were all in use at once, so keeping them does not raise the peak. The bound only has
// to give memory back after a caller has held on to many batches.
constexpr size_t kMaxIdleBytes = 1 << 30;
constexpr size_t kAlwaysKeptBlocks = 4, kMaxIdleBlocks = 256;
// malloc reuses smaller blocks well, and a mapping each would exhaust the kernel's map count.
constexpr size_t kSmallestPooledBytes = 256 << 10;
constexpr size_t kPageBytes = 4 << 10, kHugePageBytes = 2 << 20;
// A batch that is kept holds at most this many times its size.
constexpr size_t kMaxOversize = 8;
// A caller may keep any number of batches, so only the latest are searched for spare pages.
constexpr int kMaxDonorsInUse = 32;

// One lock for all pools, so that fork can hold it and the child never inherits it locked.
std::mutex pools_mutex;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pools_mutex.lock(); }, [] { pools_mutex.unlock(); }, [] { pools_mutex.unlock(); });

size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

void* map_pages(void* place, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
  void* const memory = mmap(place, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

// Starts on a huge page.
std::shared_ptr<std::byte> map_block(size_t bytes) {
  const size_t mapped_bytes = bytes + kHugePageBytes;
  void* const memory = map_pages(nullptr, mapped_bytes);
  if (!memory) throw std::bad_alloc();
  const uintptr_t start = rounded_up(reinterpret_cast<uintptr_t>(memory), kHugePageBytes);
  return {reinterpret_cast<std::byte*>(start), [=](std::byte*) { munmap(memory, mapped_bytes); }};
}

// Leaves `from` mapped, to fresh pages. False where the system cannot, as before Linux 5.7.
bool move_huge_page([[maybe_unused]] std::byte* from, [[maybe_unused]] std::byte* to) {
#ifdef __linux__
  static bool can_move = true;
  constexpr int kDontUnmap = 4;  // Older C libraries lack its name.
  constexpr int kFlags = MREMAP_MAYMOVE | MREMAP_FIXED | kDontUnmap;
  if (!can_move) return false;
  if (mremap(from, kHugePageBytes, kHugePageBytes, kFlags, to) != MAP_FAILED) return true;
  can_move = false;
  if (!map_pages(to, kHugePageBytes)) std::abort();  // A failure may have unmapped it.
#endif
  return false;
}

std::shared_ptr<void> allocate_small(size_t bytes) {
  void* memory = std::aligned_alloc(64, bytes / 64 * 64 + 64);
  if (!memory) throw std::bad_alloc();
  return {memory, std::free};
}

}  // namespace

std::shared_ptr<void> BufferPool::acquire(size_t bytes, const std::function<void()>& meanwhile) {
  if (bytes < kSmallestPooledBytes) return allocate_small(bytes);
  bytes = rounded_up(bytes, bytes < kHugePageBytes ? kSmallestPooledBytes : kHugePageBytes);
  Blocks outgrown;  // Freed after the lock.
  std::unique_lock lock(pools_mutex);
  const auto idle = best_idle(bytes);
  auto block = idle;
  if (idle == blocks_.end() || idle->mapped_bytes < bytes) {
    const size_t mapped_bytes = bytes < kHugePageBytes ? bytes : bytes + bytes / 2;
    block = blocks_.insert(blocks_.begin(), {map_block(mapped_bytes), mapped_bytes});
  }
  blocks_.splice(first_in_use(), blocks_, block);
  block->used_bytes = bytes;
  block->is_growing = true;
  gather_pages(*block);
  // Replacing a block that is too small keeps their number at what is in use at once.
  if (idle != block && idle != blocks_.end()) outgrown.splice(outgrown.end(), blocks_, idle);
  const auto release = [block, memory = block->memory, owner = weak_from_this()](void*) {
    if (const auto pool = owner.lock()) pool->give_back(block);
  };
  std::byte* const start = block->memory.get();
  lock.unlock();
  std::shared_ptr<void> buffer(start, release);
  // Faulting in a whole batch can take several training steps, and each of those frees one.
  for (lock.lock(); block->touched_bytes < bytes; gather_pages(*block)) {
    const size_t first = block->touched_bytes, end = std::min(first + kHugePageBytes, bytes);
    lock.unlock();
    for (size_t at = first; at < end; at += kPageBytes) start[at] = {};
    meanwhile();
    lock.lock();
    // An older block may have taken the pages below this one meanwhile.
    if (block->touched_bytes == first ||
        move_huge_page(start + first, start + block->touched_bytes))
      block->touched_bytes += end - first;
  }
  block->is_growing = false;
  lock.unlock();
  return buffer;
}

BufferPool::Blocks::iterator BufferPool::first_in_use() {
  const auto is_in_use = [](const Block& block) { return block.used_bytes > 0; };
  return std::find_if(blocks_.begin(), blocks_.end(), is_in_use);
}

// The smallest block that suits, or else the largest that is too small, or else none.
BufferPool::Blocks::iterator BufferPool::best_idle(size_t bytes) {
  const auto rank = [bytes](const Block& block) {
    const bool suits = block.touched_bytes >= bytes;
    return std::pair(!suits, suits ? block.touched_bytes : bytes - block.touched_bytes);
  };
  auto best = blocks_.end();
  for (auto block = blocks_.begin(); block != blocks_.end() && !block->used_bytes; ++block) {
    if (block->touched_bytes > bytes * kMaxOversize) continue;
    if (best == blocks_.end() || rank(*block) < rank(*best)) best = block;
  }
  return best;
}

void BufferPool::gather_pages(Block& block) {
  if (block.used_bytes < kHugePageBytes) return;
  block.touched_bytes -= block.touched_bytes % kHugePageBytes;
  int donors_in_use = 0;
  bool is_newer = true;
  for (Block& donor : blocks_) {
    if (donor.used_bytes && ++donors_in_use > kMaxDonorsInUse) break;
    is_newer &= &donor != &block;
    const bool gives_all = is_newer && donor.is_growing;
    const size_t kept_bytes = gives_all ? 0 : rounded_up(donor.used_bytes, kHugePageBytes);
    while (block.touched_bytes < block.used_bytes &&
           donor.touched_bytes >= kept_bytes + kHugePageBytes &&
           move_huge_page(donor.memory.get() + donor.touched_bytes - kHugePageBytes,
                          block.memory.get() + block.touched_bytes)) {
      donor.touched_bytes -= kHugePageBytes;
      block.touched_bytes += kHugePageBytes;
    }
  }
}

void BufferPool::give_back(Blocks::iterator block) {
  Blocks unwanted;  // Freed after the lock.
  const std::lock_guard lock(pools_mutex);
  const size_t idle_count = std::distance(blocks_.begin(), first_in_use());
  const bool has_room =
      idle_count < kMaxIdleBlocks && count_idle_bytes() + block->touched_bytes <= kMaxIdleBytes;
  Blocks& target = idle_count < kAlwaysKeptBlocks || has_room ? blocks_ : unwanted;
  block->used_bytes = 0;
  target.splice(target.begin(), blocks_, block);
}

void BufferPool::trim() {
  Blocks unwanted;  // Freed after the lock.
  const std::lock_guard lock(pools_mutex);
  while (!blocks_.empty() && !blocks_.front().used_bytes) {
    unwanted.splice(unwanted.end(), blocks_, blocks_.begin());
  }
}

size_t BufferPool::idle_bytes() const {
  const std::lock_guard lock(pools_mutex);
  return count_idle_bytes();
}

size_t BufferPool::count_idle_bytes() const {
  size_t bytes = 0;
  for (auto block = blocks_.begin(); block != blocks_.end() && !block->used_bytes; ++block) {
    bytes += block->touched_bytes;
  }
  return bytes;
}

}  // namespace fastio
