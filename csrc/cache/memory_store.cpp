#include "cache/memory_store.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

namespace fastio {
namespace {

using Counter = std::atomic<uint64_t>;
static_assert(Counter::is_always_lock_free, "processes share these counters");

// The first line holds the count of bytes in use.
constexpr size_t kLineBytes = 64;

}  // namespace

Arena::Arena(size_t max_bytes) : max_bytes_(max_bytes) {
  void* const memory = mmap(nullptr, kLineBytes + max_bytes, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  memory_ = static_cast<uint8_t*>(memory);
  new (memory_) Counter(0);
}

Arena::~Arena() { munmap(memory_, kLineBytes + max_bytes_); }

uint64_t Arena::allocate(size_t bytes) {
  bytes = (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
  Counter& used = *reinterpret_cast<Counter*>(memory_);
  for (uint64_t before = used; before + bytes <= max_bytes_;) {
    if (used.compare_exchange_weak(before, before + bytes)) return kLineBytes + before;
  }
  throw std::runtime_error("it has reached max_bytes=" + std::to_string(max_bytes_));
}

MemoryStore::MemoryStore(std::shared_ptr<Arena> arena)
    : arena_(std::move(arena)),
      newest_(new (arena_->at(arena_->allocate(sizeof(Counter)))) Counter(0)) {}

void MemoryStore::refresh() {
  const std::lock_guard lock(table_mutex);
  const uint64_t newest = *newest_;
  for (uint64_t position = newest; position != newest_known_;) {
    const Link& link = *reinterpret_cast<const Link*>(arena_->at(position));
    insert(link.record, 0);
    position = link.older;
  }
  newest_known_ = newest;
}

const uint8_t* MemoryStore::load(const Entry& entry, Scratch&) {
  return arena_->at(entry.record.start_byte);
}

void MemoryStore::append(Record record, const void* payload) {
  const uint64_t position = arena_->allocate(sizeof(Link) + record.size_bytes);
  record.start_byte = position + sizeof(Link);
  std::memcpy(arena_->at(record.start_byte), payload, record.size_bytes);
  Link& link = *new (arena_->at(position)) Link{record, *newest_};
  while (!newest_->compare_exchange_weak(link.older, position)) {
  }
  refresh();
}

}  // namespace fastio
