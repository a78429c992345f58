// AIFF, AU and SPHERE.
#include "exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  for (const char* magic : {"FORM", ".snd", "dns.", "NIST"}) {
    fastio::fuzz::exercise(data, size, magic, 0);
  }
  return 0;
}
