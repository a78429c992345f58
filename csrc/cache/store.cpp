#include "cache/store.h"

#include <pthread.h>

#include <chrono>
#include <cstring>

#include "cache/checksum.h"

namespace fastio {
namespace {

uint32_t change_tag(int64_t changed_ns) {
  return changed_ns ? crc32c(&changed_ns, sizeof changed_ns) | 1 : 0;
}

bool is_current(const Record& record, int64_t changed_ns) {
  if (!changed_ns) return true;
  if (record.change_tag) return record.change_tag == change_tag(changed_ns);
  return static_cast<int64_t>(record.written_ns) >= changed_ns;
}

}  // namespace

std::mutex Store::writing_mutex, Store::table_mutex;

const int Store::fork_handlers = [] {
  const auto lock = [] { writing_mutex.lock(), table_mutex.lock(); };
  const auto unlock = [] { table_mutex.unlock(), writing_mutex.unlock(); };
  return pthread_atfork(lock, unlock, unlock);
}();

const Entry* Store::find(const SourceKey& key) const {
  const std::lock_guard lock(table_mutex);
  const Entry* newest = nullptr;
  const size_t mask = slots_.size() - 1;
  for (size_t slot = key.name[0] & mask; slots_[slot]; slot = (slot + 1) & mask) {
    const Entry& entry = entries_[slots_[slot] - 1];
    const EntryKey& held = entry.record.key;
    if (held.name[0] != key.name[0] || held.name[1] != key.name[1] || entry.is_rejected) continue;
    if (key.stamp != kAnyStamp && key.stamp != held.stamp) continue;
    if (!newest || entry.record.written_ns >= newest->record.written_ns) newest = &entry;
  }
  return newest && is_current(newest->record, key.changed_ns) ? newest : nullptr;
}

size_t Store::entry_count() const {
  const std::lock_guard lock(table_mutex);
  return entries_.size();
}

const Entry* Store::entry(size_t number) const {
  const std::lock_guard lock(table_mutex);
  return &entries_.at(number);
}

void Store::insert(const Record& record, uint32_t shard) {
  entries_.push_back({record, shard, false});
  if (2 * entries_.size() <= slots_.size()) return place(entries_.size());
  slots_.assign(2 * slots_.size(), 0);
  for (size_t number = 1; number <= entries_.size(); ++number) place(number);
}

// Names are hashes already.
void Store::place(uint32_t number) {
  const size_t mask = slots_.size() - 1;
  size_t slot = entries_[number - 1].record.key.name[0] & mask;
  while (slots_[slot]) slot = (slot + 1) & mask;
  slots_[slot] = number;
}

const uint8_t* Store::read(const Entry& entry, Scratch& scratch) {
  try {
    return load(entry, scratch);
  } catch (const std::runtime_error& error) {
    reject(entry, error.what());
  }
}

const uint8_t* Store::read_range(const Entry& entry, uint64_t first_byte, uint64_t bytes,
                                 Scratch& scratch) {
  try {
    return load_range(entry, first_byte, bytes, scratch);
  } catch (const std::runtime_error& error) {
    reject(entry, error.what());
  }
}

std::string Store::try_read(const Entry& entry, void* out) {
  thread_local Scratch scratch;
  std::string damage;
  try {
    const uint8_t* const payload = read(entry, scratch);
    if (out) std::memcpy(out, payload, entry.record.size_bytes);
  } catch (const DamageError& error) {
    damage = error.what();
  }
  scratch.release_if_large();
  return damage;
}

void Store::reject(const Entry& entry, const std::string& cause) {
  {
    const std::lock_guard lock(table_mutex);
    const_cast<Entry&>(entry).is_rejected = true;
  }
  throw DamageError(describe(entry) + ": " + cause);
}

void Store::add(const SourceKey& key, int64_t length, Encoding encoding, const void* payload,
                size_t bytes) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const uint64_t written_ns = now.count();
  const uint32_t tag = change_tag(key.changed_ns);
  commit({key, written_ns, 0, bytes, length, encoding, tag, crc32c(payload, bytes), 0}, payload);
}

void Store::copy(const Entry& entry) {
  Scratch scratch;
  commit(entry.record, read(entry, scratch));
}

void Store::commit(const Record& record, const void* payload) {
  const std::lock_guard lock(writing_mutex);
  if (!write_failure().empty()) return;
  try {
    append(record, payload);
  } catch (const std::runtime_error& error) {
    fail_writing(error.what());
  }
}

void Store::fail_writing(const std::string& cause) {
  const std::lock_guard lock(table_mutex);
  if (write_failure_.empty()) write_failure_ = cause;
}

std::string Store::write_failure() const {
  const std::lock_guard lock(table_mutex);
  return write_failure_;
}

}  // namespace fastio
