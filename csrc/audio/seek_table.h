// Where the samples of a compressed recording lie in its file. MP3 and Ogg have no index, so a
// recording is scanned once, and the table of a long one is kept in the user's cache folder.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "audio/bytes.h"

namespace fastio {

struct SeekPoint {
  int64_t sample;  // or any other position that grows along the recording
  int64_t byte;
};

struct Scan {
  std::vector<int64_t> facts;     // what else the decoder learnt, such as the rate and the length
  std::vector<SeekPoint> points;  // ascending, and at least one
  double seconds;
  // Worked out from headers. Before a span is read, its packets must be found to agree.
  bool is_stated = false;
};

class SeekFile;

// A kept table has only some of the scan's points, always with the first. A decoder must be able
// to walk forward from any of them.
class SeekTable {
 public:
  // Shorter clips are read whole anyway, and a corpus has millions of them.
  static constexpr int64_t kMinKeptBytes = 256 << 10;
  static constexpr double kMinKeptSeconds = 60;

  // `kind` names the decoder and the version of its facts, as in "mp3-1". `scan` is called, before
  // this returns, unless a table is kept for these very bytes. For a file that lacks bytes,
  // `shortcut` may give the same without reading it all.
  SeekTable(const ByteSource& bytes, const char* kind, const std::function<Scan()>& scan,
            const std::function<std::optional<Scan>()>& shortcut = nullptr);

  bool is_stated() const { return in_memory_ && in_memory_->is_stated; }
  const std::vector<int64_t>& facts() const;
  // The first point, if none lies at or before `sample`.
  SeekPoint at_or_before(int64_t sample) const;
  std::optional<SeekPoint> after(int64_t sample) const;

 private:
  const std::vector<SeekPoint>& points_around(int64_t sample) const;

  // One of the two is set.
  std::shared_ptr<const Scan> in_memory_;
  std::shared_ptr<SeekFile> on_disk_;
};

// Tables that cannot be written to `folder` are kept in memory, within `memory_bytes` in all.
void set_seek_table_store(const std::string& folder, int64_t memory_bytes);

}  // namespace fastio
