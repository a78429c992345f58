// The input is a store: a count of records, the records, and the rest as their shard. Checksums are
// put right, since a fuzzer would never get past them.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "cache/checksum.h"
#include "cache/folder_store.h"
#include "cache/payloads.h"

using namespace fastio;

namespace {

struct Folder {
  const std::string parent =
      std::filesystem::temp_directory_path() / ("fastio-fuzz-" + std::to_string(getpid()));
  const std::string stem = parent + "/store/" + std::string(32, 'a');

  Folder() { std::filesystem::create_directories(parent + "/store"); }
  ~Folder() { std::filesystem::remove_all(parent); }
};

template <typename Read>
void allowing_damage(Read read) {
  try {
    read();
  } catch (const DamageError&) {
  }
}

void read_every_way(Store& store, const Entry& entry) {
  constexpr int kBins = 3, kFrames = 5, kWidth = 7;
  allowing_damage([&] {
    Scratch scratch;
    const float* samples = read_waveform(store, entry, scratch);
    volatile float sample [[maybe_unused]];
    for (int64_t i = 0; i < entry.record.length; ++i) sample = samples[i];
  });
  for (const bool time_major : {false, true}) {
    std::vector<float> row(kBins * kWidth);
    const FrameRow target = {row.data(), kWidth, kFrames, kBins, time_major, 0};
    allowing_damage([&] { read_frames(store, entry, target); });
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Folder folder;
  const size_t count = size ? data[0] % 8 : 0, shard_start = 1 + count * sizeof(Record);
  if (size < shard_start) return 0;
  const std::string shard(data + shard_start, data + size);
  std::ofstream(folder.stem + ".shard") << shard;
  {
    std::ofstream index(folder.stem + ".index");
    index << "FIOINDX1";
    for (size_t number = 0; number < count; ++number) {
      Record record;
      std::memcpy(&record, data + 1 + number * sizeof record, sizeof record);
      if (record.start_byte <= shard.size()) {
        const std::string payload = shard.substr(record.start_byte, record.size_bytes);
        record.payload_checksum = crc32c(payload.data(), payload.size());
      }
      const uint32_t right = crc32c(&record, offsetof(Record, record_checksum), crc32c("store", 5));
      record.record_checksum = right ^ (record.record_checksum == 1);
      index.write(reinterpret_cast<char*>(&record), sizeof record);
    }
  }
  FolderStore store(folder.parent, "store");
  store.refresh();
  for (size_t number = 0; number < store.entry_count(); ++number) {
    const Entry& entry = *store.entry(number);
    store.find(entry.record.key);
    read_every_way(store, entry);
  }
  return 0;
}
