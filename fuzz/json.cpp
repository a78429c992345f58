// Manifests of JSON lines, and the nested values that are split in turn.
#include <cstdlib>

#include "manifest/json_columns.h"

namespace {

void split(const char* data, const std::vector<int64_t>& bounds) {
  const size_t rows = bounds.size() - 1;
  std::vector<fastio::JsonColumn> columns;
  std::string is_object;
  if (fastio::split_json_objects(data, bounds.data(), rows, 16, columns, is_object)) {
    for (const fastio::JsonColumn& column : columns) {
      if (column.values.bounds.size() != rows + 1) std::abort();
      if (column.kinds & fastio::kJsonOther) split(column.values.data.data(), column.values.bounds);
    }
  }
  fastio::TextColumn items;
  if (fastio::only_json_items(data, bounds.data(), rows, items) && !items.data.empty()) {
    split(items.data.data(), items.bounds);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<int64_t> bounds{0};
  for (size_t i = 0; i < size; ++i) {
    if (data[i] == '\n' || i + 1 == size) bounds.push_back(static_cast<int64_t>(i + 1));
  }
  split(reinterpret_cast<const char*>(data), bounds);
  return 0;
}
