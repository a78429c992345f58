#include "exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fastio::fuzz::require_libraries();
  return fastio::fuzz::exercise(data, size, "\x1A\x45\xDF\xA3", 0);
}
