// A store in RAM that forked workers share, so that it outlives the workers that filled it.
#pragma once

#include <atomic>
#include <memory>

#include "cache/store.h"

namespace fastio {

// Anonymous shared memory, which /dev/shm's size does not limit. Only pages in use take RAM.
class Arena {
 public:
  explicit Arena(size_t max_bytes);
  Arena(const Arena&) = delete;
  ~Arena();

  // The position of `bytes` zeros. Throws a std::runtime_error when full.
  uint64_t allocate(size_t bytes);
  uint8_t* at(uint64_t position) const { return memory_ + position; }

 private:
  const size_t max_bytes_;
  uint8_t* memory_;
};

class MemoryStore : public Store {
 public:
  explicit MemoryStore(std::shared_ptr<Arena> arena);

  void refresh() override;
  std::string describe(const Entry&) const override { return "the cache in memory"; }

 private:
  // Entries form a list in the arena, newest first, that any process extends without a lock.
  struct Link {
    Record record;
    uint64_t older;
  };

  const uint8_t* load(const Entry& entry, Scratch&) override;
  void append(Record record, const void* payload) override;

  const std::shared_ptr<Arena> arena_;
  std::atomic<uint64_t>* const newest_;
  uint64_t newest_known_ = 0;
};

}  // namespace fastio
