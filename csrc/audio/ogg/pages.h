// Ogg's framing (RFC 3533): pages with checksums, and the packets that are laced into them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "audio/bytes.h"
#include "audio/codec/codec.h"

namespace fastio::ogg {

struct Page {
  int64_t byte;
  int64_t granule;  // the stream's position after the last packet that ends here
  uint32_t serial;
  uint32_t sequence;
  bool is_continued;
  bool is_first;
  bool is_last;
  int segments;
  const uint8_t* lacing;  // each segment's size; the body follows
};

class PageReader {
 public:
  // Up to `expected_end_byte` the file is read in large pieces, and beyond it page by page.
  PageReader(const ByteSource& bytes, int64_t position, int64_t expected_end_byte)
      : bytes_(bytes), position_(position), expected_end_byte_(expected_end_byte) {}

  // Valid until the next call. Tags and padding between pages are passed over; a page that is
  // incomplete or fails its checksum throws.
  std::optional<Page> next();
  // After the page that next() gave.
  int64_t position() const { return position_; }

 private:
  // `count` bytes from the present position, or null if the source ends before them.
  const uint8_t* peek(int64_t count);

  const ByteSource& bytes_;
  int64_t position_;
  int64_t expected_end_byte_;
  std::vector<uint8_t> buffer_;
  int64_t buffer_byte_ = 0;
};

// Joins the packets of one stream from its pages. It may start at any page.
class PacketJoiner {
 public:
  // Calls `take(packet, page_byte)` for each packet that ends on `page`. If it is the first to
  // begin on its page, `page_byte` is that page's place, and otherwise -1.
  template <typename Take>
  void add(const Page& page, Take take) {
    const char* start = reinterpret_cast<const char*>(page.lacing + page.segments);
    const char* end = start;
    bool is_tail = page.is_continued;
    if (!is_tail) unfinished_.clear();
    int64_t page_byte = page.byte;
    for (int segment = 0; segment < page.segments; ++segment) {
      end += page.lacing[segment];
      const bool ends_packet = page.lacing[segment] < 255;
      if (!ends_packet && segment + 1 < page.segments) continue;
      const Packet part(start, end - start);
      if (!is_tail && ends_packet) {
        take(part, page_byte);
      } else if (!is_tail) {
        unfinished_ = part;
        unfinished_page_byte_ = page_byte;
      } else if (!unfinished_.empty()) {  // Otherwise it began before the first page seen.
        unfinished_ += part;
        if (ends_packet) take(Packet(unfinished_), unfinished_page_byte_), unfinished_.clear();
      }
      if (!is_tail) page_byte = -1;
      is_tail = false;
      start = end;
    }
  }

  bool is_inside_packet() const { return !unfinished_.empty(); }

 private:
  std::string unfinished_;
  int64_t unfinished_page_byte_ = -1;
};

// The codec of the stream that begins with this page; none if it is another.
std::optional<Codec> identify_codec(const Page& first);

// Makes one stream in memory.
class PageWriter {
 public:
  void add(Packet packet, int64_t granule);
  void end_page(bool is_last = false);
  std::string finish();

 private:
  std::string stream_, lacing_, body_;
  int64_t granule_ = -1;
  uint32_t sequence_ = 0;
  bool is_continued_ = false;
};

}  // namespace fastio::ogg
