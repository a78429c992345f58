// Splits JSON objects into a column for each key. A nested value stays JSON text.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fastio {

// Row `i` is `data[bounds[i]:bounds[i + 1]]`.
struct TextColumn {
  std::string data;
  std::vector<int64_t> bounds{0};
};

// Bits, for the kinds of value that a column holds besides null.
enum JsonKind : unsigned { kJsonString = 1, kJsonInteger = 2, kJsonFloat = 4, kJsonOther = 8 };

struct JsonColumn {
  std::string name;
  unsigned kinds = 0;
  // Unescaped if all values are strings, and otherwise their JSON text.
  TextColumn values;
  // A byte for each row: 0 where the key is absent or null.
  std::string is_present;
};

// Each row is an object, or only white space. Accepts what Python's parser does, but for a
// repeated key, half a surrogate pair, very deep nesting or more than `max_columns` keys; gives
// false for all else. The bounds must rise, and lie within `data`.
bool split_json_objects(const char* data, const int64_t* bounds, size_t rows, size_t max_columns,
                        std::vector<JsonColumn>& columns, std::string& is_object);

// The one item of each row's array, or nothing for an empty array or row. False if any has more.
bool only_json_items(const char* data, const int64_t* bounds, size_t rows, TextColumn& items);

}  // namespace fastio
