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
  for (const FrontEnd* front_end : recipe.length_judges) {
    front_end->frame_count(recipe.output_samples(samples));
  }
}

// Features of cached audio are as old as it is, whatever became of its file since.
const EntryKey& key_to_store(const Row& row) {
  return row.state == RowState::kCached ? row.audio_entry->record.key : *row.key;
}

void read_row(Row& row, SampleSpan span, const AudioLimits& limits, float* out) {
  std::unique_ptr<AudioReader> reader = row.reader.take();
  if (!reader) {
    reader = open_audio(row.source, limits);
    const AudioInfo now = reader ? reader->info() : AudioInfo{};
    if (now.samples != row.info.samples || now.sample_rate != row.info.sample_rate) {
      throw ClipError("it changed while it was being read");
    }
  }
  reader->read(span, row.channel, out);
}

}  // namespace

void Recipe::add(const FrontEnd* front_end, const std::vector<int64_t>& width_multiples) {
  length_judges.push_back(front_end);
  for (int output = 0; output < front_end->output_count(); ++output) {
    outputs.push_back({front_end, front_end->output_shape(output), width_multiples.at(output),
                       std::make_shared<BufferPool>()});
  }
}

void Recipe::add_track(const FrontEnd* like, int64_t width_multiple, const Track& track) {
  length_judges.push_back(like);
  outputs.push_back({like, {0, false}, width_multiple, std::make_shared<BufferPool>()});
  outputs.back().track = track;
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

void BatchJob::look_up(size_t index, const EntryKey& key) {
  Row& row = rows.at(index);
  row.key = key;
  row.audio_entry = recipe.audio_store ? recipe.audio_store->find(key) : nullptr;
  // All of a row's entries come from one state of its file.
  const Entry* first = row.audio_entry;
  row.entries.clear();
  for (const Recipe::Output& output : recipe.outputs) {
    const Entry* entry =
        output.store ? output.store->find(first ? first->record.key : key) : nullptr;
    row.entries.push_back(entry);
    if (!first) first = entry;
  }
  const bool has_all_outputs = std::count(row.entries.begin(), row.entries.end(), nullptr) == 0;
  if (!first || !(recipe.audio_store ? row.audio_entry != nullptr : has_all_outputs)) return;
  row.state = RowState::kCached;
  row.span = {0, first->record.length};
  attempt(row, [&] { require_usable_length(recipe, row.span.count); });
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
  row.span = row.file_span =
      select_span(row.info, row.offset_seconds, row.duration_seconds, recipe.limits);
  row.resampler = nullptr;
  for (const ClipResampler* resampler : resamplers) {
    if (resampler->from_rate() == row.info.sample_rate) row.resampler = resampler;
  }
  if (row.resampler) row.span = {0, row.resampler->converted_samples(row.file_span.count)};
  if (row.resampler || row.info.sample_rate == recipe.sample_rate) {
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
      const int64_t samples = recipe.output_samples(row->span.count);
      built.lengths.push_back(output.front_end->sounding_frame_count(samples));
      built.extents.push_back(output.front_end->frame_count(samples));
      longest = std::max(longest, built.extents.back());
    }
    const int64_t multiple = output.width_multiple;
    built.width = (longest + multiple - 1) / multiple * multiple;
    built.values = output.pool->acquire(kept.size() * std::max(output.shape.bins, 1) * built.width *
                                        sizeof(float));
  }
}

const float* BatchJob::samples_of(Row& row, Scratch& scratch) {
  if (row.state == RowState::kSupplied) return row.supplied;
  if (row.state == RowState::kCached) {
    const Stopwatch stopwatch(read_seconds);
    return read_waveform(*recipe.audio_store, *row.audio_entry, scratch);
  }
  const int64_t converted_samples = row.resampler ? row.span.count : 0;
  float* const converted = static_cast<float*>(
      scratch.reserve((converted_samples + row.file_span.count) * sizeof(float)));
  float* const decoded = converted + converted_samples;
  {
    const Stopwatch stopwatch(decode_seconds);
    read_row(row, row.file_span, recipe.limits, decoded);
  }
  if (!row.resampler) return decoded;
  const Stopwatch stopwatch(resample_seconds);
  row.resampler->run(decoded, row.file_span.count, converted);
  return converted;
}

SampleSpan BatchJob::cut(const Row& row) const {
  const int64_t spare = row.span.count - recipe.output_samples(row.span.count);
  if (spare <= 0) return {0, row.span.count};
  const int64_t last = spare / recipe.segment_step;
  const int64_t chosen = std::clamp<int64_t>(row.segment_place * (last + 1), 0, last);
  return {chosen * recipe.segment_step, recipe.segment_samples};
}

// Reads only the segment from a file, unless a cache or the resampler needs the whole clip.
const float* BatchJob::segment_of(Row& row, Scratch& scratch) {
  const SampleSpan part = cut(row);
  thread_local std::vector<float> segment;
  segment.resize(recipe.segment_samples);
  if (row.state == RowState::kNative && !row.key && !row.resampler) {
    const Stopwatch stopwatch(decode_seconds);
    read_row(row, {row.span.first + part.first, part.count}, recipe.limits, segment.data());
  } else {
    const float* const samples = samples_of(row, scratch);
    if (row.key) store_audio(row, samples);
    std::copy_n(samples + part.first, part.count, segment.begin());
  }
  std::fill(segment.begin() + part.count, segment.end(), 0.0f);
  return segment.data();
}

FrameRow BatchJob::frame_row(size_t index, int64_t position) const {
  const Recipe::Output& output = recipe.outputs[index];
  const BuiltOutput& built = outputs[index];
  const int bins = std::max(output.shape.bins, 1);
  float* const values = built.values.get() + position * bins * built.width;
  return {values,          built.width, built.extents[position], bins, output.shape.time_major,
          output.pad_value};
}

// Whether the cache has all the outputs of one front end.
bool BatchJob::is_served(const Row& row, size_t first_output) const {
  if (row.state != RowState::kCached) return false;
  const auto first = row.entries.begin() + first_output;
  return std::count(first, first + recipe.outputs[first_output].group_size(), nullptr) == 0;
}

void BatchJob::compute(size_t first, const float* samples, int64_t count, int64_t position) {
  const Stopwatch stopwatch(feature_seconds);
  const Recipe::Output& output = recipe.outputs[first];
  if (const Track& track = output.track; track.function) {
    const FrameRow frames = frame_row(first, position);
    track.function(samples, count, track.table.data(), track.table.size(), track.settings.data(),
                   track.settings.size(), frames.values, frames.frames);
    std::fill(frames.values + frames.frames, frames.values + frames.width, 0.0f);
    return;
  }
  HeadOutput targets[kMaxHeads];
  for (int head = 0; head < output.group_size(); ++head) {
    targets[head] = {frame_row(first + head, position).values, outputs[first + head].width};
  }
  output.front_end->compute(samples, count, targets);
}

void BatchJob::fill(Row& row, int64_t position) {
  thread_local Scratch scratch;
  const float* samples = nullptr;
  if (recipe.segment_samples) {
    samples = segment_of(row, scratch);
  } else if (row.state != RowState::kCached) {
    samples = samples_of(row, scratch);
  }
  for (size_t first = 0; first < outputs.size();) {
    const size_t end = first + recipe.outputs[first].group_size();
    if (is_served(row, first)) {
      const Stopwatch stopwatch(read_seconds);
      for (size_t index = first; index < end; ++index) {
        read_frames(*recipe.outputs[index].store, *row.entries[index], frame_row(index, position));
      }
    } else {
      if (!samples) samples = samples_of(row, scratch);
      compute(first, samples, recipe.output_samples(row.span.count), position);
    }
    first = end;
  }
  if (row.key && samples) store(row, position, samples);
  scratch.release_if_large();
}

void BatchJob::store_audio(Row& row, const float* samples) {
  if (!recipe.audio_store || row.audio_entry || row.is_stored) return;
  const Stopwatch stopwatch(write_seconds);
  write_waveform(*recipe.audio_store, key_to_store(row), samples, row.span.count);
}

void BatchJob::store(Row& row, int64_t position, const float* samples) {
  if (!recipe.segment_samples) store_audio(row, samples);
  const Stopwatch stopwatch(write_seconds);
  const EntryKey& key = key_to_store(row);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Recipe::Output& output = recipe.outputs[index];
    if (!output.store) continue;
    const FrameRow frames = frame_row(index, position);
    // Rounded in the batch too, so that the first epoch equals the later ones.
    const bool float16 = output.float16 && round_to_float16(frames);
    if (!row.entries[index] && !row.is_stored) {
      write_frames(*output.store, key, row.span.count, frames, float16);
    }
  }
  row.is_stored = true;
}

bool BatchJob::run(bool skip_failures) {
  bool needs_caller = false;
  for (Row& row : rows) {
    if (row.state == RowState::kUnopened) {
      const Stopwatch stopwatch(open_seconds);
      attempt(row, [&] { open(row); });
    }
    if (row.state == RowState::kFailed && !skip_failures) return false;
    needs_caller |= row.state == RowState::kNeedsSource || row.state == RowState::kNeedsDecoder ||
                    row.state == RowState::kNeedsResampling;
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
      Row& row = *kept[position];
      try {
        whole &= attempt(row, [&] { fill(row, position); });
      } catch (const DamageError& error) {
        damage.push_back(row.error = error.what());
        row.state = RowState::kNeedsSource;
        needs_caller = true;
      }
      if (!whole && !skip_failures) return false;
    }
    if (needs_caller) return false;
  }
  return true;
}

}  // namespace fastio
