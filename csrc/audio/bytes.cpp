#include "audio/bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "error.h"

namespace fastio {
namespace {

[[noreturn]] void fail_with_errno(const char* action) {
  const std::string cause = std::generic_category().message(errno);
  throw ClipError(std::string("cannot ") + action + " the file: " + cause);
}

// A whole folder that is missing usually means a manifest that was written on another machine.
[[noreturn]] void fail_to_open(const std::string& path) {
  if (errno != ENOENT) fail_with_errno("open");
  std::string message = "cannot open the file: No such file or directory";
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  if (!folder.empty() && access(folder.c_str(), F_OK) != 0) {
    message +=
        ". Its folder is missing too; if a manifest gave this path, pass "
        "Corpus(..., audio_root=FOLDER) with the folder that holds the audio";
  }
  throw ClipError(message);
}

int64_t nanoseconds(timespec time) { return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec; }

}  // namespace

// Delegating makes the destructor close the file if the body throws.
ByteSource::ByteSource(const AudioSource& source) : ByteSource() {
  if (source.data) {
    data_ = source.data;
    size_ = source.size_bytes;
  } else {
    open_file(source);
  }
  if (!(partial_ = source.partial)) return;
  if (size_ < partial_->stored_bytes()) throw ClipError("its temporary file is cut off");
  size_ = partial_->size();
  stamp_.reset();
}

void ByteSource::open_file(const AudioSource& source) {
  if (source.path.find('\0') != std::string::npos) throw ClipError("the path holds a NUL byte");
  do {
    // Without O_NONBLOCK, opening a named pipe would wait for ever.
    descriptor_ = open(source.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  } while (descriptor_ < 0 && errno == EINTR);
  if (descriptor_ < 0) fail_to_open(source.path);

  struct stat status;
  if (fstat(descriptor_, &status) != 0) fail_with_errno("read");
  if (S_ISDIR(status.st_mode)) throw ClipError("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw ClipError("it is a pipe or a device, not a regular file");
  start_ = source.start_byte;
  if (start_ < 0 || start_ > status.st_size || source.size_bytes > status.st_size - start_) {
    throw ClipError("the file is cut off: its " + std::to_string(status.st_size) +
                    " bytes do not hold the clip that starts at byte " + std::to_string(start_));
  }
  size_ = source.size_bytes < 0 ? status.st_size - start_ : source.size_bytes;
  path_ = source.path;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  stamp_ = {int64_t(status.st_ino), status.st_size, nanoseconds(modified),
            nanoseconds(changed),   start_,         size_};
}

ByteSource::ByteSource(ByteSource&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      data_(other.data_),
      start_(other.start_),
      size_(other.size_),
      path_(std::move(other.path_)),
      stamp_(other.stamp_),
      loaded_(std::move(other.loaded_)),
      partial_(std::move(other.partial_)) {}

ByteSource::~ByteSource() {
  if (descriptor_ >= 0) close(descriptor_);
}

void ByteSource::read(int64_t position, int64_t count, uint8_t* out) const {
  if (position < 0 || count < 0 || count > size_ - position) throw ClipError("the file is cut off");
  if (!partial_) return read_stored(position, count, out);
  const int64_t stop = position + count;
  partial_->require({position, stop});
  while (position < stop) {
    const PartialFile::Piece& piece = *partial_->piece_at(position);
    const int64_t part = std::min(stop, piece.stop) - position;
    read_stored(piece.stored_at + position - piece.start, part, out);
    position += part, out += part;
  }
}

void ByteSource::read_stored(int64_t position, int64_t count, uint8_t* out) const {
  if (data_) {
    std::memcpy(out, data_ + position, count);
    return;
  }
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_, out + done, count - done, start_ + position + done);
    if (got == 0) throw ClipError("the file was cut off while it was being read");
    if (got < 0 && errno != EINTR) fail_with_errno("read");
    if (got > 0) done += got;
  }
}

void ByteSource::load_if_under(int64_t max_bytes) {
  if (data() || size_ >= max_bytes) return;
  loaded_.reset(new uint8_t[size_]);
  read(0, size_, loaded_.get());
  data_ = loaded_.get();
  stamp_.reset();
  partial_.reset();
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

ByteWindow::ByteWindow(const ByteSource& bytes, int64_t block_bytes)
    : bytes_(bytes), block_bytes_(block_bytes) {
  if ((held_ = reinterpret_cast<const char*>(bytes.data()))) end_ = bytes.size();
}

void ByteWindow::load(int64_t position, int64_t count) {
  if (position < 0 || count < 0 || count > size() - position)
    throw ClipError("the file is cut off");
  const int64_t loaded = bytes_.read_ahead(
      position, count, std::min(std::max(count, block_bytes_), size() - position));
  begin_ = end_ = 0;
  void* const buffer = buffer_.reserve(loaded);
  bytes_.read(position, loaded, static_cast<uint8_t*>(buffer));
  held_ = static_cast<const char*>(buffer);
  begin_ = position, end_ = position + loaded;
}

const uint8_t* HeaderWindow::peek(const ByteSource& bytes, int64_t position, int count) {
  if (count > bytes.size() - position) return nullptr;
  if (position < begin_ || position + count > end_) {
    const int64_t loaded =
        bytes.read_ahead(position, count, std::min<int64_t>(kCapacity, bytes.size() - position));
    begin_ = end_ = position;
    bytes.read(position, loaded, buffer_);
    end_ += loaded;
  }
  return buffer_ + (position - begin_);
}

int64_t id3_tag_bytes(const uint8_t* header) {
  constexpr int kHasFooter = 0x10;
  int64_t size = 0;
  for (int i = 6; i < kId3HeaderBytes; ++i) size = size << 7 | (header[i] & 0x7F);
  return size + (header[5] & kHasFooter ? 2 : 1) * kId3HeaderBytes;
}

int64_t skip_id3_tags(const ByteSource& bytes, HeaderWindow& window) {
  for (int64_t position = 0;;) {
    const uint8_t* tag = window.peek(bytes, position, kId3HeaderBytes);
    if (!tag || std::memcmp(tag, "ID3", 3) != 0) return position;
    position += id3_tag_bytes(tag);
  }
}

}  // namespace fastio
