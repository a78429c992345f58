// Boxes (ISO/IEC 14496-12), the framing of MP4, QuickTime and 3GP: a size, a name and a body.
#pragma once

#include <initializer_list>
#include <optional>

#include "audio/track/container.h"

namespace fastio::track::mp4 {

constexpr uint32_t name(const char (&text)[5]) {
  return uint32_t(text[0]) << 24 | text[1] << 16 | text[2] << 8 | text[3];
}

struct Box {
  uint32_t name = 0;
  int64_t start = 0, body = 0, end = 0;

  explicit operator bool() const { return end != 0; }
  // With the fields before its children left out.
  Box after(int64_t bytes) const { return *this ? Box{name, start, body + bytes, end} : Box{}; }
};

[[noreturn]] inline void fail_box(int64_t byte) { fail_damaged("an MP4 box", byte); }

// None where too little is left for a box. Its end may lie past `end`.
inline Box box_at(ByteWindow& file, int64_t position, int64_t end) {
  if (end - position < 8) return {};
  uint64_t size = file.number(position, 4);
  const uint32_t name = file.number(position + 4, 4);
  const int header_bytes = size == 1 ? 16 : 8;
  if (end - position < header_bytes) return {};
  if (size == 1) size = file.number(position + 8, 8);
  if (size == 0) size = end - position;
  if (size < uint64_t(header_bytes) || size >> 62) return {};
  return {name, position, position + header_bytes, position + int64_t(size)};
}

template <typename Visit>
void for_each_child(ByteWindow& file, const Box& parent, Visit visit) {
  for (Box box = box_at(file, parent.body, parent.end); box;
       box = box_at(file, box.end, parent.end)) {
    if (box.end > parent.end) fail_box(box.start);
    if (!visit(box)) return;
  }
}

// The first box along a path of names below `box`, or none.
inline Box find(ByteWindow& file, Box box, std::initializer_list<uint32_t> path) {
  for (const uint32_t wanted : path) {
    Box found;
    for_each_child(file, box, [&](const Box& child) {
      if (child.name == wanted) found = child;
      return !found;
    });
    box = found;
  }
  return box;
}

// Reads a box's fields one after another, and fails at its end.
class Fields {
 public:
  Fields(ByteWindow& file, const Box& box) : file_(file), box_(box), position_(box.body) {}

  int64_t position() const { return position_; }
  int64_t bytes_left() const { return box_.end - position_; }
  Fields& skip(int64_t count) {
    if (count > bytes_left()) fail_box(box_.start);
    position_ += count;
    return *this;
  }
  std::string_view bytes(int64_t count) {
    return skip(count), file_.view(position_ - count, count);
  }
  uint64_t number(int count) { return big_endian(bytes(count)); }
  // Takes the version and the flags. Version 1 has times of 8 bytes.
  int time_bytes() { return number(4) >> 24 ? 8 : 4; }

 private:
  ByteWindow& file_;
  const Box box_;
  int64_t position_;
};

}  // namespace fastio::track::mp4
