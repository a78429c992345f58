#include "pipeline/batch_job.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "cache/convert.h"

namespace fastio {
namespace {

int64_t rounded_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A thread's buffers pass from job to job. One that starts inside a user's transform has its own.
thread_local Buffers idle_buffers;

class BufferLoan {
 public:
  BufferLoan(Buffers& lender, Buffers& borrower) : lender_(lender), borrower_(borrower) {
    std::swap(lender_, borrower_);
  }
  ~BufferLoan() {
    borrower_.release_if_large();
    std::swap(lender_, borrower_);
  }

 private:
  Buffers &lender_, &borrower_;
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

// The outputs of one front end: from the cache if it has them all, and else into it.
void fill_group(Clip& clip, size_t branch, size_t first, FrameRow* frames, const float*& samples,
                Worker& worker) {
  const Output* const group = &clip.recipe.branches[branch].outputs[first];
  const int heads = group->group_size();
  ClipAtRate& at_rate = clip.at_rates[branch];
  const Entry** const entries = at_rate.entries.empty() ? nullptr : &at_rate.entries[first];
  if (at_rate.is_cached && std::count(entries, entries + heads, nullptr) == 0) {
    const Stopwatch stopwatch(worker.seconds.read);
    for (int head = 0; head < heads; ++head) {
      read_frames(*group[head].store, *entries[head], frames[head]);
    }
    return;
  }
  if (!samples) samples = clip.samples(branch, worker);
  {
    const Stopwatch stopwatch(worker.seconds.features);
    compute(*group, samples, at_rate.output_samples, frames);
  }
  if (!group->store) return;
  const Stopwatch stopwatch(worker.seconds.write);
  const std::optional<SourceKey> key = clip.key_to_store(at_rate);
  for (int head = 0; head < heads; ++head) {
    // Rounded in the batch too, so that the first epoch equals the later ones.
    const bool is_half = group[head].stores_float16 && round_to_float16(frames[head]);
    if (!key || entries[head]) continue;
    write_frames(*group[head].store, *key, at_rate.output_samples, frames[head], is_half);
    entries[head] = group[head].store->find(*key);
  }
}

}  // namespace

BatchJob::BatchJob(std::vector<Slot> slots, size_t row_count, const Host& host, RowQueue& queue,
                   size_t min_shared_bytes)
    : rows(row_count),
      worker{host},
      slots_(std::move(slots)),
      queue_(queue),
      min_shared_bytes_(min_shared_bytes) {}

void BatchJob::open() {
  for (size_t clip = 0; clip < clips.size(); ++clip) {
    attempt(clip, [&] { clips[clip].open(worker); });
  }
}

void BatchJob::run() {
  const BufferLoan loan(idle_buffers, worker.buffers);
  open();
  // A row that fails while it is decoded changes the batch's shape, so the others are done again.
  for (bool is_whole = false; !is_whole;) {
    std::vector<size_t> kept;
    for (size_t row = 0; row < rows.size(); ++row) {
      if (!rows[row].is_dropped) kept.push_back(row);
    }
    outputs.clear();
    if (kept.empty()) return;
    const std::vector<size_t> sizes = measure(kept);
    const bool is_shared = std::reduce(sizes.begin(), sizes.end()) >= min_shared_bytes_;
    allocate(sizes, [&] {
      if (is_shared) queue_.help(ticket_, worker.buffers);
    });
    is_whole = is_shared ? fill_shared(kept) : fill_alone(kept);
  }
}

template <typename Work>
bool BatchJob::attempt(size_t clip, Work work) {
  RowOutcome& row = rows[clip % rows.size()];
  try {
    if (!row.is_dropped) work();
  } catch (const SideRowError& error) {
    row = {true, error.what(), clip, error.part, RowFault::kSideRow};
  } catch (const RateError& error) {
    row = {true, error.what(), clip, error.part, RowFault::kRate};
  } catch (const PartError& error) {
    row = {true, error.what(), clip, error.part};
  } catch (const ClipError& error) {
    row = {true, error.what(), clip};
  }
  return !row.is_dropped;
}

std::vector<size_t> BatchJob::measure(const std::vector<size_t>& kept) {
  std::vector<size_t> sizes;
  for (size_t first_clip = 0; first_clip < clips.size(); first_clip += rows.size()) {
    const std::vector<Branch>& branches = clips[first_clip + kept[0]].recipe.branches;
    for (size_t branch = 0; branch < branches.size(); ++branch) {
      for (const Output& output : branches[branch].outputs) {
        const Slot& slot = slots_.at(outputs.size());
        BuiltOutput& built = outputs.emplace_back();
        int64_t longest = 0;
        for (size_t row : kept) {
          const int64_t samples = clips[first_clip + row].at_rates[branch].output_samples;
          built.lengths.push_back(output.front_end->sounding_frame_count(samples));
          built.extents.push_back(output.front_end->frame_count(samples));
          longest = std::max(longest, samples);
        }
        const int64_t frames =
            output.front_end->frame_count(rounded_up(longest, slot.samples_multiple));
        built.shape = output.shape;
        built.width = rounded_up(frames, output.width_multiple);
        const size_t value_bytes = slot.type == ValueType::kFloat32 ? 4 : 2;
        sizes.push_back(kept.size() * std::max(output.shape.bins, 1) * built.width * value_bytes);
      }
    }
  }
  return sizes;
}

void BatchJob::allocate(const std::vector<size_t>& sizes, const std::function<void()>& meanwhile) {
  meanwhile();
  for (size_t slot = 0; slot < sizes.size(); ++slot) {
    if (const auto& pool = slots_[slot].pool) {
      outputs[slot].values = pool->acquire(sizes[slot], meanwhile);
    } else {
      void* lent = nullptr;
      worker.host.call(&Host::allocate, slot, sizes[slot], &lent);
      outputs[slot].values = {lent, [](void*) {}};
    }
  }
}

bool BatchJob::fill_alone(const std::vector<size_t>& kept) {
  bool is_whole = true;
  for (size_t position = 0; position < kept.size(); ++position) {
    is_whole &= fill_row(kept[position], position, worker);
  }
  return is_whole;
}

bool BatchJob::fill_shared(const std::vector<size_t>& kept) {
  std::mutex mutex;
  bool is_whole = true;
  const auto fill = [&](size_t position, Buffers& buffers) {
    Worker guest{worker.host, worker.resamplers};
    const BufferLoan loan(buffers, guest.buffers);
    const bool holds = fill_row(kept[position], position, guest);
    const std::lock_guard lock(mutex);
    is_whole &= holds;
    worker.seconds += guest.seconds;
  };
  queue_.fill_all(ticket_, kept.size(), fill, worker.buffers);
  return is_whole;
}

bool BatchJob::fill_row(size_t row, int64_t position, Worker& worker) {
  size_t slot = 0;
  for (size_t index = row; index < clips.size(); index += rows.size()) {
    Clip& clip = clips[index];
    std::string damage;
    const bool is_good = attempt(index, [&] {
      try {
        for (size_t branch = 0; branch < clip.at_rates.size(); ++branch) {
          fill_branch(clip, branch, slot, position, worker);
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

void BatchJob::fill_branch(Clip& clip, size_t branch, size_t first_slot, int64_t position,
                           Worker& worker) {
  const std::vector<Output>& wanted = clip.recipe.branches[branch].outputs;
  const ClipAtRate& at_rate = clip.at_rates[branch];
  const float* samples = at_rate.is_cached ? nullptr : clip.samples(branch, worker);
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
    fill_group(clip, branch, first, frames, samples, worker);

    for (const auto& [output, step] : at_rate.feature_steps) {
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

}  // namespace fastio
