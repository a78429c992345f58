// What a dataset makes of each of its clips, and where it keeps the results.
#pragma once

#include <memory>
#include <vector>

#include "audio/clip_resampler.h"
#include "cache/store.h"
#include "features/front_end.h"

namespace fastio {

// Writes one value for each frame of a clip, such as its pitch. Each array comes with its size.
using TrackFunction = void (*)(const float* clip, int64_t, const float* table, int64_t,
                               const double* settings, int64_t, float* out, int64_t);

struct Track {
  TrackFunction function = nullptr;
  std::vector<float> table;
  std::vector<double> settings;
};

struct Output {
  const FrontEnd* front_end;  // it outlives the recipe; with a track, it only counts the frames
  OutputShape shape;
  int64_t width_multiple = 1;
  float pad_value = 0;
  // All the outputs of a front end have a store, or none has.
  std::shared_ptr<Store> store = nullptr;
  bool stores_float16 = false;
  Track track = {};

  // How many outputs, from this one on, are computed together.
  int group_size() const { return track.function ? 1 : front_end->output_count(); }
};

// The outputs at one sample rate.
struct Branch {
  int sample_rate;
  std::vector<Output> outputs;
  std::vector<const FrontEnd*> length_judges;  // a clip must have a length that each one accepts
  // A branch with a cache has this store unless every output has one.
  std::shared_ptr<Store> audio_store;
  // Unless 0, outputs are of a segment that starts at a multiple of the step, and have no store.
  // The steps of all branches last equally long.
  int64_t segment_samples = 0, segment_step = 1;
  Filter filter = Filter::kSoxr;
  bool refuses_other_rates = false;
};

// What becomes of a clip that is shorter than a segment.
enum class SegmentFill { kNone, kZeros, kRepeat };

struct Recipe {
  std::vector<Branch> branches;
  SegmentFill segment_fill = SegmentFill::kZeros;
  bool stores_after_steps = false;  // only for steps without randomness
};

}  // namespace fastio
