#include "batch/batch_job.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "error.h"
#include "scratch.h"

namespace fastio {
namespace {

constexpr int kMaxHeldReaders = 384;
std::atomic<int> held_readers{0};

// Adds its lifetime to a total.
class Stopwatch {
 public:
  explicit Stopwatch(double& total_seconds) : total_seconds_(total_seconds) {}
  ~Stopwatch() { total_seconds_ += std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  double& total_seconds_;
  const Clock::time_point start_ = Clock::now();
};

template <typename Step>
bool attempt(Row& row, Step step) {
  try {
    step();
    return true;
  } catch (const ClipError& error) {
    row.state = RowState::kFailed;
    row.error = error.what();
    return false;
  }
}

void require_usable_length(const Recipe& recipe, int64_t samples) {
  for (const Recipe::Output& output : recipe.outputs) output.front_end->frame_count(samples);
}

void read_row(Row& row, const AudioLimits& limits, float* out) {
  std::unique_ptr<AudioReader> reader = row.reader.take();
  if (!reader) {
    reader = open_audio(row.source, limits);
    const AudioInfo now = reader ? reader->info() : AudioInfo{};
    if (now.samples != row.info.samples || now.sample_rate != row.info.sample_rate) {
      throw ClipError("it changed while it was being read");
    }
  }
  reader->read(row.span, row.channel, out);
}

}  // namespace

void Recipe::add(const FrontEnd* front_end, const std::vector<int64_t>& width_multiples) {
  for (int output = 0; output < front_end->output_count(); ++output) {
    outputs.push_back({front_end, front_end->output_shape(output), width_multiples.at(output),
                       std::make_shared<BufferPool>()});
  }
}

void HeldReader::hold(std::unique_ptr<AudioReader> reader) {
  if (held_readers >= kMaxHeldReaders) return;
  ++held_readers;
  reader_ = std::move(reader);
}

std::unique_ptr<AudioReader> HeldReader::take() {
  if (reader_) --held_readers;
  return std::move(reader_);
}

void BatchJob::supply(size_t index, const float* samples, int64_t count) {
  Row& row = rows.at(index);
  row.state = RowState::kSupplied;
  row.supplied = samples;
  row.span = {0, count};
  row.unresampled = {};
  attempt(row, [&] { require_usable_length(recipe, count); });
}

void BatchJob::open(Row& row) const {
  std::unique_ptr<AudioReader> reader = open_audio(row.source, recipe.limits);
  row.state = RowState::kNeedsDecoder;
  if (!reader) return;
  row.info = reader->info();
  row.span = select_span(row.info, row.offset_seconds, row.duration_seconds, recipe.limits);
  if (row.info.sample_rate == recipe.sample_rate) {
    require_usable_length(recipe, row.span.count);
    row.reader.hold(std::move(reader));
    row.state = RowState::kNative;
  } else {
    row.unresampled.resize(row.span.count);
    reader->read(row.span, row.channel, row.unresampled.data());
    row.state = RowState::kNeedsResampling;
  }
}

void BatchJob::allocate(const std::vector<Row*>& kept) {
  outputs.clear();
  for (const Recipe::Output& output : recipe.outputs) {
    BuiltOutput& built = outputs.emplace_back();
    int64_t longest = 0;
    for (const Row* row : kept) {
      built.lengths.push_back(output.front_end->sounding_frame_count(row->span.count));
      built.extents.push_back(output.front_end->frame_count(row->span.count));
      longest = std::max(longest, built.extents.back());
    }
    const int64_t multiple = output.width_multiple;
    built.width = (longest + multiple - 1) / multiple * multiple;
    built.values = output.pool->acquire(kept.size() * std::max(output.shape.bins, 1) * built.width *
                                        sizeof(float));
  }
}

void BatchJob::fill(Row& row, int64_t position) {
  thread_local Scratch scratch;
  const float* samples = row.supplied;
  if (row.state == RowState::kNative) {
    const Stopwatch stopwatch(decode_seconds);
    float* decoded = static_cast<float*>(scratch.reserve(row.span.count * sizeof(float)));
    read_row(row, recipe.limits, decoded);
    samples = decoded;
  }
  const Stopwatch stopwatch(feature_seconds);
  for (size_t index = 0; index < outputs.size();) {
    const FrontEnd& front_end = *recipe.outputs[index].front_end;
    HeadOutput targets[kMaxHeads];
    for (int head = 0; head < front_end.output_count(); ++head, ++index) {
      const int64_t width = outputs[index].width;
      const int64_t row_floats = std::max(recipe.outputs[index].shape.bins, 1) * width;
      targets[head] = {outputs[index].values.get() + position * row_floats, width};
    }
    front_end.compute(samples, row.span.count, targets);
  }
  scratch.release_if_large();
}

bool BatchJob::run(bool skip_failures) {
  bool needs_caller = false;
  for (Row& row : rows) {
    if (row.state == RowState::kUnopened) {
      const Stopwatch stopwatch(open_seconds);
      attempt(row, [&] { open(row); });
    }
    if (row.state == RowState::kFailed && !skip_failures) return false;
    needs_caller |= row.state == RowState::kNeedsDecoder || row.state == RowState::kNeedsResampling;
  }
  if (needs_caller) return false;

  // A row that fails while it is decoded changes the batch's shape, so the others are done again.
  for (bool whole = false; !whole;) {
    std::vector<Row*> kept;
    for (Row& row : rows) {
      if (row.state != RowState::kFailed) kept.push_back(&row);
    }
    allocate(kept);
    whole = true;
    for (size_t position = 0; position < kept.size(); ++position) {
      whole &= attempt(*kept[position], [&] { fill(*kept[position], position); });
      if (!whole && !skip_failures) return false;
    }
  }
  return true;
}

}  // namespace fastio
