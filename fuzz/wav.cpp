#include "exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fastio::fuzz::exercise(data, size, "WAVE", 8);
}
