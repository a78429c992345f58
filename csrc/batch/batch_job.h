// Builds one padded batch: opens its files, sizes it from their headers, then decodes and
// transforms one clip at a time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "audio/reader.h"
#include "batch/buffer_pool.h"
#include "features/front_end.h"

namespace fastio {

// What every batch of a dataset holds.
struct Recipe {
  struct Output {
    const FrontEnd* front_end;
    OutputShape shape;
    int64_t width_multiple;
    std::shared_ptr<BufferPool> pool;
  };

  // The front end outlives the recipe. Takes one multiple for each of its outputs.
  void add(const FrontEnd* front_end, const std::vector<int64_t>& width_multiples);

  int sample_rate;
  AudioLimits limits;
  std::vector<Output> outputs;
};

enum class RowState {
  kUnopened,
  kNative,           // its samples are in the file
  kSupplied,         // its samples are at `supplied`
  kNeedsDecoder,     // the caller decodes it
  kNeedsResampling,  // the caller resamples `unresampled`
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

  RowState state = RowState::kUnopened;
  std::string error;
  AudioInfo info = {};
  SampleSpan span = {};
  HeldReader reader;
  std::vector<float> unresampled;
  const float* supplied = nullptr;
};

struct BuiltOutput {
  std::shared_ptr<float> values;
  int64_t width;
  std::vector<int64_t> lengths;  // without the frames that a fixed length adds
  std::vector<int64_t> extents;  // with them
};

struct BatchJob {
  BatchJob(const Recipe& recipe, size_t row_count) : recipe(recipe), rows(row_count) {}

  // The samples are at the recipe's rate and outlive the job.
  void supply(size_t row, const float* samples, int64_t count);
  // Builds `outputs` from the rows that have not failed. Returns false, with nothing built, if a
  // row needs the caller, or if one failed and failures are not skipped.
  bool run(bool skip_failures);

  const Recipe& recipe;
  std::vector<Row> rows;
  std::vector<BuiltOutput> outputs;
  double open_seconds = 0, decode_seconds = 0, feature_seconds = 0;

 private:
  void open(Row& row) const;
  void allocate(const std::vector<Row*>& kept);
  void fill(Row& row, int64_t position);
};

}  // namespace fastio
