// One pass over an Ogg file that checks every page and counts the samples of every packet.
// Counting, where granule positions may jump or drift, keeps a segment at its place in the whole.
#pragma once

#include <cstdint>
#include <vector>

#include "audio/ogg/pages.h"
#include "audio/seek_table.h"

namespace fastio::ogg {

// Joined files make a chain, each link with headers of its own. Positions in a link count all the
// samples that its packets give, at the codec's clock.
struct Link {
  int64_t header_byte;
  int64_t end_byte;
  int64_t serial;   // of its audio stream
  int64_t base;     // added to its positions in the seek table
  int64_t skip;     // the encoder's delay
  int64_t samples;  // without that and the padding at the end
};

// What the seek table keeps besides its points. A point is a page, with the position at the end of
// the first packet that begins on it.
struct Contents {
  CodecKind codec = CodecKind::kOther;
  int64_t sample_rate = 0;
  int coded_rate = 0;  // as in Codec
  int channels = 0;
  bool lacks_start = false;
  bool lacks_end = false;  // Many recorders never write the end mark.
  bool is_cut = false;     // Without that mark, it also ends inside a packet or in what is no page.
  std::vector<Link> links;

  static Contents of_facts(const std::vector<int64_t>& facts);
  std::vector<int64_t> facts() const;
};

// Changes with the meaning of the facts or points.
constexpr char kTableKind[] = "ogg-2";

// Follows the first stream of `kind` in each link.
Scan scan_file(const ByteSource& bytes, int64_t start, CodecKind kind);

}  // namespace fastio::ogg
