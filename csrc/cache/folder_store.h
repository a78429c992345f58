// A store as pairs of files that only grow: a shard of payloads, and its index of records.
// Each writing process starts a pair of its own, so writers need no lock between them.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <unordered_map>

#include "cache/file.h"
#include "cache/store.h"

namespace fastio {

class FolderStore : public Store {
 public:
  struct Shard {
    ~Shard();

    std::string name;
    uint64_t index_bytes = 0;  // how much of its index is known
    int64_t damaged_records = 0;
    std::shared_ptr<const File> file;  // once read from, unless too many are open
  };

  // Every record's checksum covers `name`, so a shard of another store is never taken for ours.
  FolderStore(const std::string& parent, const std::string& name);

  void refresh() override;
  void finish_writing() override;
  std::string describe(const Entry& entry) const override;
  // Not while other threads use the store.
  const std::deque<Shard>& shards() const { return shards_; }

 private:
  struct Writer {
    explicit Writer(const std::string& stem);

    File index, payloads;
    const pid_t process;
    uint32_t shard = 0;
    uint64_t index_bytes, payload_bytes, settled_bytes = 0;
  };

  const uint8_t* load(const Entry& entry, Scratch& scratch) override;
  const uint8_t* load_range(const Entry&, uint64_t first_byte, uint64_t bytes, Scratch&) override;
  void append(Record record, const void* payload) override;

  uint32_t shard_number(const std::string& name);
  void read_index(const std::string& name);
  std::shared_ptr<const File> open_shard(uint32_t number);
  void start_shard();
  void finish_shard();
  uint32_t checksum_of(const Record& record) const;

  const std::string folder_;
  const uint32_t name_checksum_;
  std::deque<Shard> shards_;
  std::map<std::string, uint32_t> shard_numbers_;
  std::unique_ptr<Writer> writer_;
  // A record has one checksum, so a payload's first read is whole. It leaves these for later ones.
  std::unordered_map<const Entry*, std::vector<uint32_t>> block_checksums_;
};

}  // namespace fastio
