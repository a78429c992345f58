#include "pipeline/batch_job.h"

#include <algorithm>

#include "cache/convert.h"

namespace fastio {
namespace {

int64_t rounded_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A thread's buffers pass from job to job. One that starts inside a user's transform has its own.
class BufferLoan {
 public:
  explicit BufferLoan(Buffers& borrower) : borrower_(borrower) { std::swap(idle, borrower_); }
  ~BufferLoan() {
    borrower_.release_if_large();
    std::swap(idle, borrower_);
  }

 private:
  static thread_local inline Buffers idle;
  Buffers& borrower_;
};

void compute(const Output& output, const float* samples, int64_t count, const FrameRow* frames) {
  if (const Track& track = output.track; track.function) {
    track.function(samples, count, track.table.data(), track.table.size(), track.settings.data(),
                   track.settings.size(), frames->values, frames->frames);
    return std::fill(frames->values + frames->frames, frames->values + frames->width, 0.0f);
  }
  HeadOutput targets[kMaxHeads];
  for (int head = 0; head < output.group_size(); ++head) {
    targets[head] = {frames[head].values, frames[head].width};
  }
  output.front_end->compute(samples, count, targets);
}

// From unpadded float32 frames to a row of the batch that is `width` frames wide.
void write_narrow(const FrameRow& row, ValueType type, int64_t width, uint16_t* out) {
  const auto convert = [type](const float* values, int64_t count, uint16_t* to) {
    if (type == ValueType::kBfloat16) return converters().to_bfloat16(values, count, to);
    converters().to_float16(values, count, to);
  };
  uint16_t padding;
  convert(&row.pad_value, 1, &padding);
  const int64_t unit = row.time_major ? row.bins : 1, count = row.frames * unit;
  for (int line = 0; line < row.bins / unit; ++line, out += width * unit) {
    convert(row.values + line * count, count, out);
    std::fill(out + count, out + width * unit, padding);
  }
}

}  // namespace

BatchJob::BatchJob(std::vector<Slot> slots, size_t row_count, const Host& host)
    : rows(row_count), worker{host}, slots_(std::move(slots)) {}

void BatchJob::run() {
  const BufferLoan loan(worker.buffers);
  for (size_t clip = 0; clip < clips.size(); ++clip) {
    attempt(clip, [&] { clips[clip].open(worker); });
  }
  // A row that fails while it is decoded changes the batch's shape, so the others are done again.
  for (bool is_whole = false; !is_whole;) {
    std::vector<size_t> kept;
    for (size_t row = 0; row < rows.size(); ++row) {
      if (!rows[row].is_dropped) kept.push_back(row);
    }
    outputs.clear();
    if (kept.empty()) return;
    allocate(kept);
    is_whole = true;
    for (size_t position = 0; position < kept.size(); ++position) {
      is_whole &= fill_row(kept[position], position);
    }
  }
}

template <typename Work>
bool BatchJob::attempt(size_t clip, Work work) {
  RowOutcome& row = rows[clip % rows.size()];
  try {
    if (!row.is_dropped) work();
  } catch (const PartError& error) {
    row = {true, error.what(), clip, error.part, !!dynamic_cast<const SideRowError*>(&error)};
  } catch (const ClipError& error) {
    row = {true, error.what(), clip};
  }
  return !row.is_dropped;
}

void BatchJob::allocate(const std::vector<size_t>& kept) {
  for (size_t first_clip = 0; first_clip < clips.size(); first_clip += rows.size()) {
    const std::vector<Branch>& branches = clips[first_clip + kept[0]].recipe.branches;
    for (size_t branch = 0; branch < branches.size(); ++branch) {
      for (const Output& output : branches[branch].outputs) {
        const Slot& slot = slots_.at(outputs.size());
        BuiltOutput& built = outputs.emplace_back();
        int64_t longest = 0;
        for (size_t row : kept) {
          const int64_t samples = clips[first_clip + row].takes[branch].output_samples;
          built.lengths.push_back(output.front_end->sounding_frame_count(samples));
          built.extents.push_back(output.front_end->frame_count(samples));
          longest = std::max(longest, samples);
        }
        const int64_t frames =
            output.front_end->frame_count(rounded_up(longest, slot.samples_multiple));
        built.shape = output.shape;
        built.width = rounded_up(frames, output.width_multiple);
        const size_t value_bytes = slot.type == ValueType::kFloat32 ? 4 : 2;
        const size_t bytes =
            kept.size() * std::max(output.shape.bins, 1) * built.width * value_bytes;
        if (slot.pool) {
          built.values = slot.pool->acquire(bytes);
        } else {
          void* lent = nullptr;
          worker.host.call(&Host::allocate, outputs.size() - 1, bytes, &lent);
          built.values = {lent, [](void*) {}};
        }
      }
    }
  }
}

bool BatchJob::fill_row(size_t row, int64_t position) {
  size_t slot = 0;
  for (size_t index = row; index < clips.size(); index += rows.size()) {
    Clip& clip = clips[index];
    std::string damage;
    const bool is_good = attempt(index, [&] {
      try {
        for (size_t branch = 0; branch < clip.takes.size(); ++branch) {
          fill_take(clip, branch, slot, position);
          slot += clip.recipe.branches[branch].outputs.size();
        }
      } catch (const DamageError& error) {
        damage = error.what();
      }
    });
    clip.close();
    if (!damage.empty()) {
      worker.host.call(&Host::recover, index, &damage);
      attempt(index, [&] { clip.open(worker); });
    }
    if (!is_good || !damage.empty()) return false;
  }
  return true;
}

void BatchJob::fill_take(Clip& clip, size_t branch, size_t first_slot, int64_t position) {
  const std::vector<Output>& wanted = clip.recipe.branches[branch].outputs;
  const Take& take = clip.takes[branch];
  const float* samples = take.is_cached ? nullptr : clip.samples(branch, worker);
  for (size_t first = 0; first < wanted.size(); first += wanted[first].group_size()) {
    const int heads = wanted[first].group_size();
    const Slot* const slots = &slots_[first_slot + first];
    const BuiltOutput* const built = &outputs[first_slot + first];
    const auto row_start = [&](int head) {
      return position * std::max(built[head].shape.bins, 1) * built[head].width;
    };

    // Float32 goes straight into the batch. The outputs of a group have one type.
    const bool is_narrow = slots->type != ValueType::kFloat32;
    const int64_t extent = built->extents[position];
    int64_t bins_in_all = 0;
    for (int head = 0; head < heads; ++head) bins_in_all += std::max(built[head].shape.bins, 1);
    float* wide = is_narrow ? reserve_floats(worker.buffers.frames, bins_in_all * extent) : nullptr;
    FrameRow frames[kMaxHeads];
    for (int head = 0; head < heads; ++head) {
      const int bins = std::max(built[head].shape.bins, 1);
      frames[head] = {
          wide, extent, extent, bins, built[head].shape.time_major, wanted[first + head].pad_value};
      if (is_narrow) {
        wide += bins * extent;
      } else {
        frames[head].values = static_cast<float*>(built[head].values.get()) + row_start(head);
        frames[head].width = built[head].width;
      }
    }
    fill_group(clip, branch, first, frames, samples);

    for (const auto& [output, step] : take.feature_steps) {
      if (output < first || output >= first + heads) continue;
      const Stopwatch stopwatch(worker.seconds.augment);
      FrameRow sounding = frames[output - first];
      sounding.frames = built[output - first].lengths[position];
      sounding.bins = built[output - first].shape.bins;
      step->apply(sounding, worker.host);
    }
    for (int head = 0; is_narrow && head < heads; ++head) {
      const Stopwatch stopwatch(worker.seconds.features);
      write_narrow(frames[head], slots->type, built[head].width,
                   static_cast<uint16_t*>(built[head].values.get()) + row_start(head));
    }
  }
}

// The outputs of one front end: from the cache if it has them all, and else into it.
void BatchJob::fill_group(Clip& clip, size_t branch, size_t first, FrameRow* frames,
                          const float*& samples) {
  const Output* const group = &clip.recipe.branches[branch].outputs[first];
  const int heads = group->group_size();
  Take& take = clip.takes[branch];
  const Entry** const entries = take.entries.empty() ? nullptr : &take.entries[first];
  if (take.is_cached && std::count(entries, entries + heads, nullptr) == 0) {
    const Stopwatch stopwatch(worker.seconds.read);
    for (int head = 0; head < heads; ++head) {
      read_frames(*group[head].store, *entries[head], frames[head]);
    }
    return;
  }
  if (!samples) samples = clip.samples(branch, worker);
  {
    const Stopwatch stopwatch(worker.seconds.features);
    compute(*group, samples, take.output_samples, frames);
  }
  if (!group->store) return;
  const Stopwatch stopwatch(worker.seconds.write);
  const std::optional<SourceKey> key = clip.key_to_store(take);
  for (int head = 0; head < heads; ++head) {
    // Rounded in the batch too, so that the first epoch equals the later ones.
    const bool is_half = group[head].stores_float16 && round_to_float16(frames[head]);
    if (!key || entries[head]) continue;
    write_frames(*group[head].store, *key, take.output_samples, frames[head], is_half);
    entries[head] = group[head].store->find(*key);
  }
}

}  // namespace fastio
