#include "audio/partial_file.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "audio/seek_table.h"
#include "error.h"

namespace fastio {
namespace {

// Null unless the bytes have the shape of a table.
std::shared_ptr<const Scan> parse_table(std::string_view bytes) {
  std::vector<int64_t> words(bytes.size() / sizeof(int64_t));
  if (words.size() < 4 || uint64_t(words.size()) * sizeof(int64_t) != bytes.size()) return nullptr;
  std::memcpy(words.data(), bytes.data(), bytes.size());
  if (uint64_t(words[1]) > words.size() - 4) return nullptr;
  auto table = std::make_shared<Scan>();
  table->is_stated = words[0];
  table->facts.assign(words.begin() + 2, words.begin() + 2 + words[1]);
  for (size_t i = 2 + words[1]; i + 1 < words.size(); i += 2) {
    table->points.push_back({words[i], words[i + 1]});
  }
  return table;
}

}  // namespace

PartialFile::PartialFile(int64_t size_bytes, std::vector<Piece> pieces, const std::string& table)
    : size_(size_bytes), pieces_(std::move(pieces)) {
  std::sort(pieces_.begin(), pieces_.end(), [](Piece a, Piece b) { return a.start < b.start; });
  int64_t end = 0;
  for (const Piece& piece : pieces_) {
    if (piece.start < end || piece.stop < piece.start || piece.stop > size_ ||
        piece.stored_at < 0) {
      throw std::invalid_argument("the pieces of a file overlap, or lie outside it");
    }
    end = piece.stop;
    stored_bytes_ = std::max(stored_bytes_, piece.stored_at + piece.stop - piece.start);
  }
  if (const size_t nul = table.find('\0'); nul != std::string::npos) {
    table_kind_ = table.substr(0, nul);
    table_ = parse_table(std::string_view(table).substr(nul + 1));
  }
}

const PartialFile::Piece* PartialFile::piece_at(int64_t position) const {
  const auto found = std::partition_point(pieces_.begin(), pieces_.end(),
                                          [&](Piece piece) { return piece.stop <= position; });
  return found != pieces_.end() && found->start <= position ? &*found : nullptr;
}

int64_t PartialFile::held_from(int64_t position) const {
  int64_t end = position;
  while (const Piece* piece = piece_at(end)) end = piece->stop;
  return end - position;
}

void PartialFile::require(ByteRange range) {
  range = {std::max<int64_t>(range.start, 0), std::min(range.stop, size_)};
  if (range.start + held_from(range.start) >= range.stop) return;
  const std::lock_guard lock(mutex_);
  missing_.push_back(range);
  throw ClipError("its bytes " + std::to_string(range.start) + " to " + std::to_string(range.stop) +
                  " were not fetched");
}

std::vector<ByteRange> PartialFile::missing() const {
  const std::lock_guard lock(mutex_);
  return missing_;
}

std::shared_ptr<const Scan> PartialFile::table(const char* kind) const {
  const std::lock_guard lock(mutex_);
  return table_kind_ == kind ? table_ : nullptr;
}

void PartialFile::set_table(const char* kind, std::shared_ptr<const Scan> table) {
  const std::lock_guard lock(mutex_);
  table_kind_ = kind;
  table_ = std::move(table);
}

std::string PartialFile::saved_table() const {
  const std::lock_guard lock(mutex_);
  if (!table_) return "";
  std::vector<int64_t> words{table_->is_stated, int64_t(table_->facts.size())};
  words.insert(words.end(), table_->facts.begin(), table_->facts.end());
  for (const SeekPoint point : table_->points)
    words.insert(words.end(), {point.sample, point.byte});
  return (table_kind_ + '\0')
      .append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
}

}  // namespace fastio
