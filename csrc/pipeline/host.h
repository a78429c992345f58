// What a job asks of Python while it runs. Each call takes the GIL, so none is on a main path.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>

#include "audio/clip_resampler.h"
#include "cache/payloads.h"

namespace fastio {

// One of the host's objects, which it keeps alive.
using Handle = void*;

// The host has an exception to raise, and the job ends at once.
struct HostError : std::runtime_error {
  HostError() : std::runtime_error("the host has raised an exception") {}
};

// A span as a library decoded it. The samples last as long as the job.
struct Decoded {
  const float* samples = nullptr;
  int64_t count = 0;
  int sample_rate = 0;
  std::string error;  // the cause, if the clip is bad
};

// Every function takes `context` first, and returns false if it has raised an exception.
struct Host {
  Handle context;
  bool (*decode)(Handle, Handle part, double offset_seconds, double crop_seconds, int channel,
                 int wanted_rate, Decoded* out);
  // Gives no samples if only decoding all of it would tell their number.
  bool (*measure)(Handle, Handle part, int wanted_rate, AudioInfo* out);
  // Gives null if no native resampler suits the ratio, which happens only with soxr's filter.
  bool (*find_resampler)(Handle, int from_rate, int to_rate, Filter, bool is_speed,
                         const ClipResampler** out);
  // Writes resampled_length samples.
  bool (*resample)(Handle, const float* in, int64_t count, int from_rate, int to_rate, float* out);
  // Runs a user's function on the first `row.frames` frames, in place. Samples have no bins.
  bool (*transform)(Handle, Handle function, FrameRow row);
  // A clip's cache entry is damaged. Gives it another, or its parts, or drops its row.
  bool (*recover)(Handle, size_t clip, const std::string* damage);
  // Memory for a slot that has no pool, aligned to a cache line. It lasts until that slot's next
  // call or the job's end. Only pinned batches pay for this.
  bool (*allocate)(Handle, size_t slot, size_t bytes, void** out);

  template <typename Function, typename... Arguments>
  void call(Function Host::* function, Arguments... arguments) const {
    // Python ends a thread that wants the GIL at exit by unwinding its stack. That would abort the
    // process in the first frame that catches everything, so the thread stops here instead.
    struct Parking {
      bool has_returned = false;
      ~Parking() {
        while (!has_returned) pause();
      }
    } parking;
    const bool has_succeeded = (this->*function)(context, arguments...);
    parking.has_returned = true;
    if (!has_succeeded) throw HostError();
  }
};

}  // namespace fastio
