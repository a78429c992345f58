// A seek table on disk. A look-up reads the head and one block, about 2 kB for an hour of audio,
// so a process holds no table in memory, however large the corpus.
//
// Version 1 is a sequence of little-endian 64-bit integers:
//   head    "FIOSEEK1", the six numbers of the recording's FileStamp, the first point (sample,
//           byte), the number of facts, of blocks, and of points in a block;
//           the facts; the first sample of each block; the CRC-32C of all that
//   blocks  each with its points (sample, byte) and their CRC-32C, continued from the head's.
//           A block ends with the first point of the next; the last one repeats its last point.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "audio/seek_table.h"

namespace fastio {

class SeekFile {
 public:
  // Null if the file is missing, damaged, or for another state of the recording.
  static std::shared_ptr<SeekFile> open(const std::string& path, const FileStamp& stamp);
  // Replaces the file in one step. False if it cannot be written.
  static bool write(const std::string& path, const FileStamp& stamp, const Scan& scan);

  const std::vector<int64_t>& facts() const { return facts_; }
  // The points on both sides of `sample`. If their block has been damaged, the file is removed,
  // to be built again, and this gives just the table's first point.
  const std::vector<SeekPoint>& points_around(int64_t sample);

 private:
  std::string path_;
  std::vector<int64_t> facts_;
  std::vector<int64_t> block_starts_;
  SeekPoint first_point_;
  int64_t head_bytes_;
  int64_t block_points_;
  uint32_t head_checksum_;
  int64_t loaded_block_ = -1;
  std::vector<SeekPoint> points_;
};

}  // namespace fastio
