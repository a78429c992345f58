// Some ranges of a file that is stored far away. A decoder reads them as if the whole file were
// there, and so gives the same samples. What it lacks is noted, for the caller to fetch.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace fastio {

struct Scan;

struct ByteRange {
  int64_t start;
  int64_t stop;
};

class PartialFile {
 public:
  struct Piece {
    int64_t start;
    int64_t stop;
    int64_t stored_at;  // in the file or the memory that holds the pieces
  };

  // The pieces must not overlap. `table` is empty, or what saved_table() gave for this recording.
  PartialFile(int64_t size_bytes, std::vector<Piece> pieces, const std::string& table);

  int64_t size() const { return size_; }
  int64_t stored_bytes() const { return stored_bytes_; }
  bool is_whole() const { return held_from(0) == size_; }
  // Null if that byte is not held.
  const Piece* piece_at(int64_t position) const;
  // How many bytes are held from there on, without a gap.
  int64_t held_from(int64_t position) const;
  // Notes the range and throws, unless all of it is held.
  void require(ByteRange range);
  std::vector<ByteRange> missing() const;

  // The seek table stays with the pieces, since another might lead to bytes outside them.
  std::shared_ptr<const Scan> table(const char* kind) const;
  void set_table(const char* kind, std::shared_ptr<const Scan> table);
  // Empty if there is none. Version 1 is the kind, a NUL, and then native 64-bit integers: whether
  // it is stated, the number of facts, the facts, and each point's sample and byte.
  std::string saved_table() const;

 private:
  const int64_t size_;
  int64_t stored_bytes_ = 0;
  std::vector<Piece> pieces_;
  mutable std::mutex mutex_;
  std::vector<ByteRange> missing_;
  std::string table_kind_;
  std::shared_ptr<const Scan> table_;
};

}  // namespace fastio
