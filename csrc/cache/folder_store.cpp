#include "cache/folder_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <random>

#include "cache/checksum.h"

namespace fastio {
namespace {

constexpr size_t kHeaderBytes = 8;
constexpr char kShardHeader[] = "FIOSHRD1", kIndexHeader[] = "FIOINDX1";
constexpr char kHexDigits[] = "0123456789abcdef";
constexpr size_t kNameDigits = 32;
constexpr uint64_t kFullShardBytes = uint64_t{2} << 30;
constexpr uint64_t kSettlingBytes = 16 << 20;
constexpr uint64_t kRecordsPerRead = 8192;
// A record could claim any size, so one this large is first compared with its file.
constexpr uint64_t kTrustedBytes = 64 << 20;
constexpr int kMaxOpenShards = 256;

std::atomic<int> open_shards{0};

std::string random_name() {
  std::random_device random("/dev/urandom");
  std::string name;
  while (name.size() < kNameDigits) name += kHexDigits[random() % 16];
  return name;
}

std::vector<std::string> index_names(const std::string& folder) {
  std::vector<std::string> names;
  if (DIR* const listing = opendir(folder.c_str())) {
    while (const dirent* item = readdir(listing)) {
      const std::string name = item->d_name;
      if (name.find_first_not_of(kHexDigits) == kNameDigits &&
          name.substr(kNameDigits) == ".index") {
        names.push_back(name.substr(0, kNameDigits));
      }
    }
    closedir(listing);
  }
  return names;
}

}  // namespace

FolderStore::Shard::~Shard() { open_shards -= file != nullptr; }

FolderStore::FolderStore(const std::string& parent, const std::string& name)
    : folder_(parent + "/" + name + "/"), name_checksum_(crc32c(name.data(), name.size())) {}

uint32_t FolderStore::checksum_of(const Record& record) const {
  return crc32c(&record, offsetof(Record, record_checksum), name_checksum_);
}

std::string FolderStore::describe(const Entry& entry) const {
  const std::lock_guard lock(table_mutex);
  return folder_ + shards_[entry.shard].name + ".shard, at byte " +
         std::to_string(entry.record.start_byte);
}

uint32_t FolderStore::shard_number(const std::string& name) {
  const std::lock_guard lock(table_mutex);
  const auto [place, is_new] = shard_numbers_.emplace(name, shards_.size());
  if (is_new) {
    shards_.emplace_back().name = name;
    shards_.back().index_bytes = kHeaderBytes;
  }
  return place->second;
}

void FolderStore::refresh() {
  for (const std::string& name : index_names(folder_)) {
    try {
      read_index(name);
    } catch (const std::runtime_error&) {
      // It was pruned just now, or cannot be read. Either way its rows count as missing.
    }
  }
}

void FolderStore::read_index(const std::string& name) {
  const uint32_t number = shard_number(name);
  const File index(folder_ + name + ".index", O_RDONLY);
  const uint64_t size = index.size();
  std::vector<Record> records;
  std::unique_lock lock(table_mutex);
  Shard& shard = shards_[number];
  while (shard.index_bytes + sizeof(Record) <= size) {
    const uint64_t start = shard.index_bytes;
    lock.unlock();
    records.resize(std::min((size - start) / sizeof(Record), kRecordsPerRead));
    index.read(start, records.size() * sizeof(Record), records.data());
    lock.lock();
    if (shard.index_bytes != start) continue;  // Another thread was faster.
    for (const Record& record : records) {
      if (record.record_checksum == checksum_of(record)) {
        insert(record, number);
      } else if (shard.index_bytes + 2 * sizeof(Record) > size) {
        return;  // The last record may still be on its way.
      } else {
        ++shard.damaged_records;
      }
      shard.index_bytes += sizeof(Record);
    }
  }
}

std::shared_ptr<const File> FolderStore::open_shard(uint32_t number) {
  std::unique_lock lock(table_mutex);
  Shard& shard = shards_[number];
  if (shard.file) return shard.file;
  lock.unlock();
  const auto file = std::make_shared<const File>(folder_ + shard.name + ".shard", O_RDONLY);
  lock.lock();
  if (!shard.file && open_shards < kMaxOpenShards) {
    ++open_shards;
    shard.file = file;
  }
  return file;
}

const uint8_t* FolderStore::load(const Entry& entry, Scratch& scratch) {
  const Record& record = entry.record;
  const std::shared_ptr<const File> file = open_shard(entry.shard);
  if (record.size_bytes > kTrustedBytes && record.size_bytes > file->size()) {
    throw std::runtime_error("the file is cut off");
  }
  auto* const payload = static_cast<uint8_t*>(scratch.reserve(record.size_bytes + 1));
  file->read(record.start_byte, record.size_bytes, payload);
  if (crc32c(payload, record.size_bytes) != record.payload_checksum) {
    throw std::runtime_error("its bytes do not match their checksum");
  }
  return payload;
}

const uint8_t* FolderStore::load_range(const Entry& entry, uint64_t first_byte, uint64_t bytes,
                                       Scratch& scratch) {
  constexpr uint64_t kBlockBytes = 16 << 10;
  const uint64_t size = entry.record.size_bytes;
  if (bytes + 2 * kBlockBytes >= size) return load(entry, scratch) + first_byte;
  const auto checksum_at = [&](const uint8_t* block, uint64_t byte) {
    return crc32c(block, std::min(kBlockBytes, size - byte));
  };
  std::unique_lock lock(table_mutex);
  const auto found = block_checksums_.find(&entry);
  const uint32_t* const known = found == block_checksums_.end() ? nullptr : found->second.data();
  lock.unlock();
  if (!known) {
    const uint8_t* const payload = load(entry, scratch);
    std::vector<uint32_t> checksums((size + kBlockBytes - 1) / kBlockBytes);
    for (uint64_t byte = 0; byte < size; byte += kBlockBytes) {
      checksums[byte / kBlockBytes] = checksum_at(payload + byte, byte);
    }
    lock.lock();
    block_checksums_.emplace(&entry, std::move(checksums));
    return payload + first_byte;
  }
  const uint64_t start = first_byte / kBlockBytes * kBlockBytes;
  const uint64_t end =
      std::min((first_byte + bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes, size);
  auto* const blocks = static_cast<uint8_t*>(scratch.reserve(end - start));
  open_shard(entry.shard)->read(entry.record.start_byte + start, end - start, blocks);
  for (uint64_t byte = start; byte < end; byte += kBlockBytes) {
    if (checksum_at(blocks + (byte - start), byte) != known[byte / kBlockBytes]) {
      throw std::runtime_error("its bytes do not match their checksum");
    }
  }
  return blocks + (first_byte - start);
}

// The index is locked before it has a header, and `fastio cache prune` leaves both states alone.
FolderStore::Writer::Writer(const std::string& stem)
    : index(stem + ".index", O_WRONLY | O_CREAT | O_EXCL),
      payloads(stem + ".shard", O_WRONLY | O_CREAT | O_EXCL),
      process(getpid()),
      index_bytes(kHeaderBytes),
      payload_bytes(kHeaderBytes) {
  index.set_locked(true);
  index.write(0, kHeaderBytes, kIndexHeader);
  payloads.write(0, kHeaderBytes, kShardHeader);
}

void FolderStore::start_shard() {
  finish_shard();
  File(folder_, O_RDONLY).require_spare_space();  // First, so that no empty pair is left behind.
  const std::string name = random_name();
  writer_ = std::make_unique<Writer>(folder_ + name);
  writer_->shard = shard_number(name);
}

void FolderStore::finish_shard() {
  const std::unique_ptr<Writer> writer = std::move(writer_);
  if (!writer || writer->process != getpid()) return;
  writer->payloads.sync();
  writer->index.sync();
  File(folder_, O_RDONLY).sync();
  writer->index.set_locked(false);  // A forked child may still have the descriptor.
}

void FolderStore::finish_writing() {
  const std::lock_guard lock(writing_mutex);
  try {
    finish_shard();
  } catch (const std::runtime_error& error) {
    fail_writing(error.what());
  }
}

// The record is the commit, so it is written last.
void FolderStore::append(Record record, const void* payload) {
  if (!writer_ || writer_->process != getpid() || writer_->payload_bytes >= kFullShardBytes) {
    start_shard();
  }
  Writer& writer = *writer_;
  if (const uint64_t bytes = writer.payload_bytes - writer.settled_bytes; bytes >= kSettlingBytes) {
    writer.payloads.require_spare_space();
    writer.payloads.start_sync(writer.settled_bytes, bytes);
    writer.settled_bytes = writer.payload_bytes;
  }
  record.start_byte = writer.payload_bytes;
  record.record_checksum = checksum_of(record);
  writer.payloads.write(record.start_byte, record.size_bytes, payload);
  writer.index.write(writer.index_bytes, sizeof record, &record);
  writer.payload_bytes += record.size_bytes;
  writer.index_bytes += sizeof record;

  const std::lock_guard lock(table_mutex);
  Shard& shard = shards_[writer.shard];
  if (shard.index_bytes < writer.index_bytes) {  // Otherwise a refresh has just read it.
    shard.index_bytes = writer.index_bytes;
    insert(record, writer.shard);
  }
}

}  // namespace fastio
