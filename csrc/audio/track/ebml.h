// EBML (RFC 8794), the framing of Matroska: elements with an ID and a size, of one to eight bytes.
#pragma once

#include <cstring>
#include <optional>

#include "audio/track/container.h"

namespace fastio::track::ebml {

// The end of an element that a live stream began before it knew its size.
constexpr int64_t kUnknownEnd = INT64_MAX;

struct Element {
  uint32_t id;
  int64_t start, body, end;
};

[[noreturn]] inline void fail_element(int64_t byte) { fail_damaged("a Matroska element", byte); }

// A number takes one more byte than it has leading zero bits. This gives 9 for no valid one.
inline int number_bytes(char first) { return __builtin_clz(uint8_t(first) << 1 | 1) - 22; }

inline int64_t without_marker(std::string_view number) {
  return big_endian(number) & ((uint64_t{1} << 7 * number.size()) - 1);
}

// None if the file ends inside its header. Its body may go past the file's end.
inline std::optional<Element> element_at(ByteWindow& file, int64_t position) {
  const std::string_view bytes = file.view_up_to(position, 12);
  if (bytes.empty()) return std::nullopt;
  const size_t id_bytes = number_bytes(bytes[0]);
  if (id_bytes > 4) fail_element(position);
  if (id_bytes >= bytes.size()) return std::nullopt;
  const size_t size_bytes = number_bytes(bytes[id_bytes]);
  if (size_bytes > 8) fail_element(position);
  if (id_bytes + size_bytes > bytes.size()) return std::nullopt;
  const int64_t size = without_marker(bytes.substr(id_bytes, size_bytes));
  const int64_t body = position + id_bytes + size_bytes;
  const bool is_unknown = size == (int64_t{1} << 7 * size_bytes) - 1;
  return Element{uint32_t(big_endian(bytes.substr(0, id_bytes))), position, body,
                 is_unknown ? kUnknownEnd : body + size};
}

template <typename Visit>
void for_each_child(ByteWindow& file, const Element& parent, Visit visit) {
  for (int64_t position = parent.body; position < parent.end;) {
    const std::optional<Element> child = element_at(file, position);
    if (!child || child->end > parent.end) fail_element(position);
    visit(*child);
    position = child->end;
  }
}

inline std::string_view bytes_of(ByteWindow& file, const Element& element) {
  return file.view(element.body, element.end - element.body);
}

inline uint64_t unsigned_of(ByteWindow& file, const Element& element) {
  if (element.end - element.body > 8) fail_element(element.start);
  return big_endian(bytes_of(file, element));
}

inline int64_t signed_of(ByteWindow& file, const Element& element) {
  const uint64_t value = unsigned_of(file, element);
  const int unused_bits = (64 - 8 * (element.end - element.body)) % 64;
  return int64_t(value << unused_bits) >> unused_bits;
}

inline double float_of(ByteWindow& file, const Element& element) {
  const uint64_t bits = unsigned_of(file, element);
  float narrow;
  double wide;
  std::memcpy(&narrow, &bits, sizeof narrow);
  std::memcpy(&wide, &bits, sizeof wide);
  return element.end - element.body == sizeof narrow ? narrow : wide;
}

}  // namespace fastio::track::ebml
