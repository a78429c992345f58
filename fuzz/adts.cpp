#include "exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fastio::fuzz::require_libraries();
  using fastio::fuzz::has_text;
  if (!has_text(data, size, "\xFF", 0) && !has_text(data, size, "ID3", 0)) return 0;
  return fastio::fuzz::exercise(data, size, "", 0);
}
