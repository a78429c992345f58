// One clip's way from its parts, or from the cache, to the samples that its outputs are of.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipeline/recipe.h"
#include "pipeline/steps.h"

namespace fastio {

// The clip in one branch of its recipe.
struct ClipAtRate {
  // They outlive the job.
  std::vector<const WaveformStep*> steps_before_cut, steps_after_cut;
  std::vector<std::pair<size_t, const FeatureStep*>> feature_steps;  // each with its output

  bool is_cached = false;  // so that it needs no parts
  const Entry* audio_entry = nullptr;
  std::vector<const Entry*> entries;  // for each output
  std::vector<PartReader> readers;

  int64_t read_samples = 0;    // in the parts or the cache
  int64_t uncut_samples = 0;   // after the steps before the cut
  SampleSpan cut = {};         // of those
  int64_t output_samples = 0;  // with what fills up a segment

  // How much faster the steps before the cut play the clip.
  double speed() const;
};

class Clip {
 public:
  explicit Clip(const Recipe& recipe) : recipe(recipe), at_rates(recipe.branches.size()) {}

  // Returns whether the stores can serve the clip without its parts. What is computed is stored
  // under this key.
  bool look_up(const SourceKey& key);
  void forget_key();
  bool is_cached() const;
  // `files` are what the key's change time is of.
  void set_parts(std::vector<Part> parts, std::vector<std::string> files);
  // Reads the headers and works out every length. Throws ClipError.
  void open(Worker& worker);
  // The output_samples at one rate, valid until the worker's buffers are used again.
  const float* samples(size_t branch, Worker& worker);
  // What a result at this rate is stored under; none if its files are no longer those examined.
  std::optional<SourceKey> key_to_store(const ClipAtRate& at_rate) const;
  void close();

  const Recipe& recipe;
  std::vector<ClipAtRate> at_rates;
  double cut_place = 0.5;  // in [0, 1), among the segment's possible starts

 private:
  void place_cuts();
  // Whether the segment can be made without the rest of the clip.
  bool seeks(size_t branch) const;
  Signal read_cut(size_t branch, Worker& worker);
  Signal read_whole(size_t branch, Worker& worker);
  void read_span(size_t branch, SampleSpan span, float* out, Worker& worker);
  void store_audio(size_t branch, Signal signal, Worker& worker);

  std::optional<SourceKey> key_;
  std::vector<Part> parts_;
  std::vector<std::string> files_;
};

}  // namespace fastio
