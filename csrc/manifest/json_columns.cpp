#include "manifest/json_columns.h"

#include <cstring>
#include <string_view>

namespace fastio {
namespace {

using Text = std::string_view;

constexpr int kMaxDepth = 64;
constexpr int kMaxNumberBytes = 400;
constexpr int kMaxIntegerBytes = 18;  // Longer ones may not fit 64 bits.

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// -1 unless four hexadecimal digits follow.
int32_t hex4(const char* at, const char* end) {
  if (end - at < 4) return -1;
  int32_t code = 0;
  for (int i = 0; i < 4; ++i) {
    const char lower = static_cast<char>(at[i] | 0x20);
    if (!is_digit(at[i]) && (lower < 'a' || lower > 'f')) return -1;
    code = code * 16 + (is_digit(at[i]) ? at[i] - '0' : lower - 'a' + 10);
  }
  return code;
}

// Whether any of the eight bytes is a quote, a backslash or a control character.
bool has_special_byte(const char* at) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  uint64_t word;
  std::memcpy(&word, at, 8);
  const auto below = [](uint64_t bytes, uint64_t limit) {
    return (bytes - kOnes * limit) & ~bytes;
  };
  return (below(word, 0x20) | below(word ^ kOnes * '"', 1) | below(word ^ kOnes * '\\', 1)) &
         kOnes * 0x80;
}

// Checks JSON text as it moves over it.
class Scanner {
 public:
  Scanner(const char* start, const char* end) : at_(start), end_(end) {}

  bool is_done() {
    while (at_ < end_ && (*at_ == ' ' || *at_ == '\n' || *at_ == '\t' || *at_ == '\r')) ++at_;
    return at_ == end_;
  }

  bool take(char c) { return !is_done() && take_here(c); }

  // `visit(key, value, kind)` gets each member's JSON text; the kind of null is 0.
  template <class Visit>
  bool object(int depth, Visit visit) {
    if (!take('{')) return false;
    if (take('}')) return true;
    do {
      Text key, text;
      unsigned kind = 0;
      if (!value(depth, key, kind) || kind != kJsonString || !take(':')) return false;
      if (!value(depth, text, kind) || !visit(key, text, kind)) return false;
    } while (take(','));
    return take('}');
  }

  bool value(int depth, Text& text, unsigned& kind) {
    if (is_done() || depth > kMaxDepth) return false;
    const char* start = at_;
    bool is_valid;
    kind = kJsonOther;
    if (*at_ == '"') {
      kind = kJsonString;
      is_valid = string();
    } else if (*at_ == '{') {
      is_valid = object(depth + 1, [](Text, Text, unsigned) { return true; });
    } else if (*at_ == '[') {
      is_valid = array(depth + 1);
    } else if (word("null")) {
      kind = 0;
      is_valid = true;
    } else {
      is_valid = word("true") || word("false") || number(kind);
    }
    text = Text(start, static_cast<size_t>(at_ - start));
    return is_valid;
  }

 private:
  bool take_here(char c) { return at_ < end_ && *at_ == c && ++at_; }

  bool word(Text text) {
    if (static_cast<size_t>(end_ - at_) < text.size() || Text(at_, text.size()) != text) {
      return false;
    }
    at_ += text.size();
    return true;
  }

  bool digits() {
    const char* start = at_;
    while (at_ < end_ && is_digit(*at_)) ++at_;
    return at_ > start;
  }

  bool number(unsigned& kind) {
    const char* start = at_;
    kind = kJsonFloat;
    if (word("NaN")) return true;
    take_here('-');
    if (word("Infinity")) return true;
    if (!take_here('0') && !digits()) return false;
    const char* point = at_;
    if (take_here('.') && !digits()) return false;
    if (take_here('e') || take_here('E')) {
      if (!take_here('+')) take_here('-');
      if (!digits()) return false;
    }
    if (at_ == point) kind = at_ - start <= kMaxIntegerBytes ? kJsonInteger : kJsonOther;
    return at_ - start <= kMaxNumberBytes;
  }

  bool string() {
    for (++at_;;) {
      while (end_ - at_ >= 8 && !has_special_byte(at_)) at_ += 8;
      while (at_ < end_ && *at_ != '"' && *at_ != '\\' && static_cast<uint8_t>(*at_) >= 0x20) ++at_;
      if (take_here('"')) return true;
      if (!take_here('\\') || !escape()) return false;
    }
  }

  bool escape() {
    if (!take_here('u')) return at_ < end_ && Text("\"\\/bfnrt").find(*at_++) != Text::npos;
    const int32_t code = hex4(at_, end_);
    if (code < 0 || code >> 10 == 0x37) return false;
    at_ += 4;
    if (code >> 10 != 0x36) return true;
    if (!word("\\u") || hex4(at_, end_) >> 10 != 0x37) return false;
    at_ += 4;
    return true;
  }

  bool array(int depth) {
    ++at_;
    if (take(']')) return true;
    do {
      Text text;
      unsigned kind;
      if (!value(depth, text, kind)) return false;
    } while (take(','));
    return take(']');
  }

  const char* at_;
  const char* end_;
};

void append_utf8(int32_t code, std::string& out) {
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  out += static_cast<char>((more ? 0xFF80 >> more : 0) | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

// `text` is a string that a `Scanner` has checked, with its quotes.
void append_unescaped(Text text, std::string& out) {
  text = text.substr(1, text.size() - 2);
  for (size_t slash; (slash = text.find('\\')) != Text::npos;) {
    out += text.substr(0, slash);
    const char *at = text.data() + slash, *end = text.data() + text.size();
    size_t length = 2;
    if (at[1] == 'u') {
      int32_t code = hex4(at + 2, end);
      length = code >> 10 == 0x36 ? 12 : 6;
      if (length == 12) code = 0x10000 + ((code & 0x3FF) << 10 | (hex4(at + 8, end) & 0x3FF));
      append_utf8(code, out);
    } else {
      out += "\"\\/\b\f\n\r\t"[Text("\"\\/bfnrt").find(at[1])];
    }
    text.remove_prefix(slash + length);
  }
  out += text;
}

struct Cells {
  Text key;
  std::vector<Text> values;  // Up to the last row that has the key.
  unsigned kinds = 0;
};

JsonColumn column_of(const Cells& cells, size_t rows) {
  JsonColumn column;
  append_unescaped(cells.key, column.name);
  column.kinds = cells.kinds;
  column.is_present.resize(rows);
  size_t size_bytes = 0;
  for (Text value : cells.values) size_bytes += value.size();
  TextColumn& out = column.values;
  out.data.reserve(size_bytes);
  out.bounds.reserve(rows + 1);
  for (size_t row = 0; row < rows; ++row) {
    if (row < cells.values.size() && !cells.values[row].empty()) {
      column.is_present[row] = 1;
      if (cells.kinds == kJsonString) {
        append_unescaped(cells.values[row], out.data);
      } else {
        out.data += cells.values[row];
      }
    }
    out.bounds.push_back(static_cast<int64_t>(out.data.size()));
  }
  return column;
}

}  // namespace

bool split_json_objects(const char* data, const int64_t* bounds, size_t rows, size_t max_columns,
                        std::vector<JsonColumn>& columns, std::string& is_object) {
  std::vector<Cells> found;
  is_object.assign(rows, 0);
  for (size_t row = 0; row < rows; ++row) {
    Scanner scanner(data + bounds[row], data + bounds[row + 1]);
    if (scanner.is_done()) continue;
    size_t next = 0;  // Rows mostly have their keys in the same order.
    const auto add = [&](Text key, Text value, unsigned kind) {
      if (next == found.size() || found[next].key != key) {
        for (next = 0; next < found.size() && found[next].key != key;) ++next;
        if (next == max_columns) return false;
        if (next == found.size()) found.push_back({key, {}, 0});
      }
      Cells& cells = found[next++];
      if (cells.values.size() > row) return false;
      cells.values.resize(row);
      cells.values.push_back(kind ? value : Text());
      cells.kinds |= kind;
      return true;
    };
    if (!scanner.object(0, add) || !scanner.is_done()) return false;
    is_object[row] = 1;
  }
  for (const Cells& cells : found) columns.push_back(column_of(cells, rows));
  return true;
}

bool only_json_items(const char* data, const int64_t* bounds, size_t rows, TextColumn& items) {
  for (size_t row = 0; row < rows; ++row) {
    Scanner scanner(data + bounds[row], data + bounds[row + 1]);
    if (!scanner.is_done()) {
      Text text;
      unsigned kind;
      if (!scanner.take('[')) return false;
      if (!scanner.take(']') && !(scanner.value(0, text, kind) && scanner.take(']'))) return false;
      items.data += text;
    }
    items.bounds.push_back(static_cast<int64_t>(items.data.size()));
  }
  return true;
}

}  // namespace fastio
