// One kind of result, by clip. fastio/cache/FORMAT.md specifies what a store keeps on disk.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "scratch.h"

namespace fastio {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are written as they are held");

struct EntryKey {
  uint64_t name[2];  // which clip
  uint64_t stamp;    // which state of its file
};

constexpr uint64_t kAnyStamp = 0;

// A stamp holds a file's size and modification time, which a replacement can share. Its change
// time, which no program can set, tells the two apart.
struct SourceKey : EntryKey {
  int64_t changed_ns = 0;  // 0 if there is no file, or it was not examined
};

enum class Encoding : uint32_t { kBytes, kFloat32, kFloat16, kInt16 };

// An index file's unit.
struct Record {
  EntryKey key;
  uint64_t written_ns;
  uint64_t start_byte;
  uint64_t size_bytes;
  int64_t length;  // for audio and features, the clip's samples
  Encoding encoding;
  uint32_t change_tag;  // of changed_ns; 0 if that is not known
  uint32_t payload_checksum;
  uint32_t record_checksum;
};
static_assert(sizeof(Record) == 72);

struct Entry {
  Record record;
  uint32_t shard;
  bool is_rejected;
};

// An entry's bytes cannot be had, or are not those that were written.
struct DamageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Thread-safe and fork-safe. Entries are only ever added, and live as long as the store.
class Store {
 public:
  virtual ~Store() = default;

  // The newest entry for the key that has not been rejected; null if it is of another file.
  const Entry* find(const SourceKey& key) const;
  // Entries are numbered in the order in which this process learned of them.
  size_t entry_count() const;
  const Entry* entry(size_t number) const;
  // The payload, valid until `scratch` is used again. Rejects a damaged entry and throws.
  const uint8_t* read(const Entry& entry, Scratch& scratch);
  // The same for some of its bytes, which may cost less.
  const uint8_t* read_range(const Entry& entry, uint64_t first_byte, uint64_t bytes, Scratch&);
  // The whole into `out`, if that is not null. Returns the damage, or nothing, instead of throwing.
  std::string try_read(const Entry& entry, void* out);
  [[noreturn]] void reject(const Entry& entry, const std::string& cause);
  // Commits an entry. After a failure, which `write_failure` tells, nothing more is written.
  void add(const SourceKey& key, int64_t length, Encoding encoding, const void* payload,
           size_t bytes);
  // Commits another entry's payload, keeping its age.
  void copy(const Entry& entry);
  std::string write_failure() const;

  // Learns of what other processes have added.
  virtual void refresh() = 0;
  // Makes what was added outlast a power cut, and lets go of the files being written.
  virtual void finish_writing() {}
  virtual std::string describe(const Entry& entry) const = 0;

 protected:
  // These three throw a std::runtime_error that holds the cause.
  virtual const uint8_t* load(const Entry& entry, Scratch& scratch) = 0;
  virtual const uint8_t* load_range(const Entry& entry, uint64_t first_byte, uint64_t,
                                    Scratch& scratch) {
    return load(entry, scratch) + first_byte;
  }
  // Is called with `writing_mutex` held, and calls `insert`.
  virtual void append(Record record, const void* payload) = 0;

  // The caller holds `table_mutex`.
  void insert(const Record& record, uint32_t shard);
  void fail_writing(const std::string& cause);

  // Shared by all stores, so that fork can hold them. `writing_mutex` is taken first.
  static std::mutex writing_mutex, table_mutex;

 private:
  void commit(const Record& record, const void* payload);
  void place(uint32_t number);

  static const int fork_handlers;

  std::deque<Entry> entries_;
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(16);  // an entry's number from 1; 0 is free
  std::string write_failure_;
};

}  // namespace fastio
