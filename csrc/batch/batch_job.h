// Builds one padded batch: opens its files, sizes it from their headers, then decodes and
// transforms one clip at a time. With a cache, a row is read from there if it can be, and is
// written there if not.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "audio/clip_resampler.h"
#include "audio/reader.h"
#include "batch/buffer_pool.h"
#include "cache/payloads.h"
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

// What every batch of a dataset holds.
struct Recipe {
  struct Output {
    const FrontEnd* front_end;
    OutputShape shape;
    int64_t width_multiple;
    std::shared_ptr<BufferPool> pool;
    // All the outputs of a front end have a store, or none has.
    std::shared_ptr<Store> store = nullptr;
    bool float16 = false;
    float pad_value = 0;
    Track track = {};  // with a function, the front end only counts the frames

    // How many outputs, from this one on, are computed together.
    int group_size() const { return track.function ? 1 : front_end->output_count(); }
  };

  // The front end outlives the recipe. Takes one multiple for each of its outputs.
  void add(const FrontEnd* front_end, const std::vector<int64_t>& width_multiples);
  void add_track(const FrontEnd* like, int64_t width_multiple, const Track& track);
  // The samples that the outputs see of a clip of this length.
  int64_t output_samples(int64_t clip_samples) const {
    return segment_samples ? segment_samples : clip_samples;
  }

  int sample_rate;
  AudioLimits limits;
  std::vector<Output> outputs;
  std::vector<const FrontEnd*> length_judges;  // a clip must have a length that each one accepts
  // A recipe with a cache has this store unless every output has one.
  std::shared_ptr<Store> audio_store;
  // Unless 0, outputs are of a segment, which starts at a multiple of the step and is filled up
  // with zeros. No output then has a store.
  int64_t segment_samples = 0, segment_step = 1;
};

enum class RowState {
  kNeedsSource,  // the caller looks it up in the cache, or says where its audio is
  kCached,
  kUnopened,
  kNative,           // its samples are in the file
  kSupplied,         // its samples are at `supplied`
  kNeedsDecoder,     // the caller decodes it
  kNeedsResampling,  // the job has no resampler for `unresampled`, so the caller converts it
  kFailed,
};

// Counts a file that stays open, as a process may have as few as 1,024.
class HeldReader {
 public:
  HeldReader() = default;
  HeldReader(HeldReader&&) = default;
  ~HeldReader() { take(); }

  // Closes the reader instead if too many are held.
  void hold(std::unique_ptr<AudioReader> reader);
  std::unique_ptr<AudioReader> take();

 private:
  std::unique_ptr<AudioReader> reader_;
};

struct Row {
  AudioSource source;
  double offset_seconds = 0;
  double duration_seconds = -1;
  int channel = kChannelMean;
  double segment_place = 0;  // in [0, 1), among the possible starts

  RowState state = RowState::kNeedsSource;
  std::string error;
  AudioInfo info = {};
  SampleSpan span = {};       // at the recipe's rate
  SampleSpan file_span = {};  // at the file's
  const ClipResampler* resampler = nullptr;
  HeldReader reader;
  std::vector<float> unresampled;
  const float* supplied = nullptr;

  std::optional<EntryKey> key;  // without one, the row is neither looked up nor stored
  const Entry* audio_entry = nullptr;
  std::vector<const Entry*> entries;  // for each output
  bool is_stored = false;
};

struct BuiltOutput {
  std::shared_ptr<float> values;
  int64_t width;
  std::vector<int64_t> lengths;  // without the frames that a fixed length adds
  std::vector<int64_t> extents;  // with them
};

struct BatchJob {
  BatchJob(const Recipe& recipe, size_t row_count) : recipe(recipe), rows(row_count) {}

  // Makes the row kCached if the stores can serve it without its source.
  void look_up(size_t row, const EntryKey& key);
  // The samples are at the recipe's rate and outlive the job.
  void supply(size_t row, const float* samples, int64_t count);
  // Builds `outputs` from the rows that have not failed. Returns false, with nothing built, if a
  // row needs the caller, or if one failed and failures are not skipped.
  bool run(bool skip_failures);
  // The samples of the row's span that its outputs are of.
  SampleSpan cut(const Row& row) const;

  const Recipe& recipe;
  std::vector<const ClipResampler*> resamplers;  // to the recipe's rate; they outlive the job
  std::vector<Row> rows;
  std::vector<BuiltOutput> outputs;
  double open_seconds = 0, decode_seconds = 0, resample_seconds = 0, feature_seconds = 0;
  double read_seconds = 0, write_seconds = 0;
  std::vector<std::string> damage;  // the entries that were rejected, and why

 private:
  void open(Row& row) const;
  void allocate(const std::vector<Row*>& kept);
  void fill(Row& row, int64_t position);
  void compute(size_t first_output, const float* samples, int64_t count, int64_t position);
  const float* samples_of(Row& row, Scratch& scratch);
  const float* segment_of(Row& row, Scratch& scratch);
  void store_audio(Row& row, const float* samples);
  FrameRow frame_row(size_t output, int64_t position) const;
  bool is_served(const Row& row, size_t first_output) const;
  void store(Row& row, int64_t position, const float* samples);
};

}  // namespace fastio
