// Random access to the encoded bytes of a clip, wherever they are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "audio/partial_file.h"
#include "audio/reader.h"
#include "scratch.h"

namespace fastio {

// Equal only for the same unchanged bytes of a file. A copy that keeps the size and the time of
// modification still gets a new time of change.
struct FileStamp {
  int64_t inode;
  int64_t file_bytes;
  int64_t modified_ns;
  int64_t changed_ns;
  int64_t start_byte;
  int64_t size_bytes;

  bool operator==(const FileStamp& other) const { return !std::memcmp(this, &other, sizeof other); }
};

class ByteSource {
 public:
  explicit ByteSource(const AudioSource& source);
  ByteSource(ByteSource&& other) noexcept;
  ByteSource& operator=(ByteSource&&) = delete;
  ~ByteSource();

  int64_t size() const { return size_; }
  const std::string& path() const { return path_; }
  // The state of the file when it was opened; none for bytes in memory.
  const std::optional<FileStamp>& stamp() const { return stamp_; }
  // Copies exactly `count` bytes, or throws.
  void read(int64_t position, int64_t count, uint8_t* out) const;
  // Null unless the bytes are in memory.
  const uint8_t* data() const { return partial_ ? nullptr : data_; }
  // Takes a file of less than `max_bytes` into memory, so that it is read from storage only once.
  void load_if_under(int64_t max_bytes);

  // Null for an ordinary source, which has all its bytes.
  PartialFile* partial() const { return partial_.get(); }
  bool lacks_bytes() const { return partial_ && !partial_->is_whole(); }
  // Naming a long range before it is read lets one request fetch it.
  void require(ByteRange range) const {
    if (partial_) partial_->require(range);
  }
  // How much to read for a buffer. Bytes that are only read ahead need not be held.
  int64_t read_ahead(int64_t position, int64_t needed, int64_t wanted) const {
    return partial_ ? std::min(std::max(partial_->held_from(position), needed), wanted) : wanted;
  }

 private:
  ByteSource() = default;
  void open_file(const AudioSource& source);
  void read_stored(int64_t position, int64_t count, uint8_t* out) const;

  int descriptor_ = -1;
  const uint8_t* data_ = nullptr;
  int64_t start_ = 0;
  int64_t size_ = 0;
  std::string path_;
  std::optional<FileStamp> stamp_;
  std::unique_ptr<uint8_t[]> loaded_;
  std::shared_ptr<PartialFile> partial_;
};

// Serves a header's many small reads from one system call.
class HeaderWindow {
 public:
  static constexpr int kCapacity = 1024;

  // `count` bytes, valid until the next call, or null if the source ends before them.
  const uint8_t* peek(const ByteSource& bytes, int64_t position, int count);

 private:
  uint8_t buffer_[kCapacity];
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

constexpr int kId3HeaderBytes = 10;
// The whole size of the ID3v2 tag that has this header.
int64_t id3_tag_bytes(const uint8_t* header);

// Where the audio starts. Taggers put ID3v2 in front of any kind of file, sometimes more than once.
int64_t skip_id3_tags(const ByteSource& bytes, HeaderWindow& window);

inline uint64_t load_unsigned(const uint8_t* bytes, int count, bool big_endian) {
  uint64_t value = 0;
  for (int i = 0; i < count; ++i) value = value << 8 | bytes[big_endian ? i : count - 1 - i];
  return value;
}

inline uint64_t big_endian(std::string_view bytes) {
  return load_unsigned(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), true);
}

// Serves a walk through a file from reads of `block_bytes`. Bytes in memory are not copied.
class ByteWindow {
 public:
  explicit ByteWindow(const ByteSource& bytes, int64_t block_bytes = 4096);

  const ByteSource& source() const { return bytes_; }
  int64_t size() const { return bytes_.size(); }
  // Valid until the next call. Throws if the source ends before them.
  std::string_view view(int64_t position, int64_t count) {
    if (position < begin_ || position > end_ || uint64_t(count) > uint64_t(end_ - position)) {
      load(position, count);
    }
    return {held_ + (position - begin_), size_t(count)};
  }
  // Fewer than `count` where the source ends.
  std::string_view view_up_to(int64_t position, int64_t count) {
    return position < size() ? view(position, std::min(count, size() - position)) : "";
  }
  uint64_t number(int64_t position, int count) { return big_endian(view(position, count)); }

 private:
  void load(int64_t position, int64_t count);

  const ByteSource& bytes_;
  const int64_t block_bytes_;
  Scratch buffer_;
  const char* held_ = nullptr;
  int64_t begin_ = 0, end_ = 0;
};

}  // namespace fastio
