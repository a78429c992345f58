#include "pipeline/clip.h"

#include <algorithm>

#include "cache/file.h"

namespace fastio {
namespace {

void apply(const std::vector<const WaveformStep*>& steps, Signal& signal, Worker& worker) {
  if (steps.empty()) return;
  const Stopwatch stopwatch(worker.seconds.augment);
  for (const WaveformStep* step : steps) step->apply(signal, worker);
}

// Copies a span to a buffer that steps may write to, with zeros after it up to `room`.
Signal copied(Signal signal, SampleSpan span, int64_t room, Buffers& buffers) {
  float* const out = reserve_floats(buffers.spare, room);
  std::fill(std::copy_n(signal.samples + span.first, span.count, out), out + room, 0.0f);
  std::swap(buffers.signal, buffers.spare);
  return {out, span.count, signal.sample_rate};
}

}  // namespace

bool Clip::look_up(const SourceKey& key) {
  key_ = key;
  // All of a clip's entries come from one state of its file, also when any state will do.
  SourceKey sought = key;
  const auto find = [&](const std::shared_ptr<Store>& store) {
    const Entry* const entry = store ? store->find(sought) : nullptr;
    if (entry) sought.stamp = entry->record.key.stamp;
    return entry;
  };
  for (size_t index = 0; index < takes.size(); ++index) {
    const Branch& branch = recipe.branches[index];
    Take& take = takes[index];
    take.audio_entry = find(branch.audio_store);
    take.entries.clear();
    for (const Output& output : branch.outputs) take.entries.push_back(find(output.store));
    const bool has_outputs =
        !take.entries.empty() && std::count(take.entries.begin(), take.entries.end(), nullptr) == 0;
    take.is_cached = branch.audio_store ? take.audio_entry != nullptr : has_outputs;
  }
  return is_cached();
}

void Clip::forget_key() {
  key_.reset();
  for (Take& take : takes) take.is_cached = false;
}

bool Clip::is_cached() const {
  return std::all_of(takes.begin(), takes.end(), [](const Take& take) { return take.is_cached; });
}

void Clip::set_parts(std::vector<Part> parts, std::vector<std::string> files) {
  for (Take& take : takes) take.readers.clear();
  parts_ = std::move(parts), files_ = std::move(files);
}

void Clip::open(Worker& worker) {
  const Take* sibling = nullptr;
  for (size_t index = 0; index < takes.size(); ++index) {
    const Branch& branch = recipe.branches[index];
    Take& take = takes[index];
    take.readers.clear();
    if (take.is_cached) {
      take.read_samples = (take.audio_entry ? take.audio_entry : take.entries[0])->record.length;
    } else {
      take.read_samples = 0;
      for (size_t part = 0; part < parts_.size(); ++part) {
        const PartReader& reader = take.readers.emplace_back(
            parts_[part], branch.sample_rate, worker, sibling ? &sibling->readers[part] : nullptr);
        if (!branch.segment_samples) reader.require_listed_length();
        take.read_samples += reader.samples();
      }
      sibling = &take;
    }
    if (take.read_samples < 1) throw ClipError("it has no samples");
    take.uncut_samples = take.read_samples;
    for (const WaveformStep* step : take.steps_before_cut) {
      take.uncut_samples = step->length(take.uncut_samples);
    }
  }
  place_cuts();
  for (size_t index = 0; index < takes.size(); ++index) {
    for (const FrontEnd* judge : recipe.branches[index].length_judges) {
      judge->frame_count(takes[index].output_samples);
    }
  }
}

// The first branch chooses, so that all segments start at the same time.
void Clip::place_cuts() {
  const Branch& first = recipe.branches[0];
  const int64_t spare = std::max<int64_t>(takes[0].uncut_samples - first.segment_samples, 0);
  const int64_t last = first.segment_samples ? spare / first.segment_step : 0;
  const int64_t chosen = std::clamp<int64_t>(cut_place * (last + 1), 0, last);
  for (size_t index = 0; index < takes.size(); ++index) {
    const Branch& branch = recipe.branches[index];
    Take& take = takes[index];
    const int64_t wanted = branch.segment_samples ? branch.segment_samples : take.uncut_samples;
    const int64_t start = std::min(chosen * branch.segment_step, take.uncut_samples - 1);
    take.cut = {start, std::min(wanted, take.uncut_samples - start)};
    take.output_samples = recipe.fills_segments ? wanted : take.cut.count;
  }
}

Signal Clip::read(size_t index, Worker& worker) {
  const Branch& branch = recipe.branches[index];
  Take& take = takes[index];
  if (take.is_cached) {
    const Stopwatch stopwatch(worker.seconds.read);
    const float* samples =
        read_waveform(*branch.audio_store, *take.audio_entry, worker.buffers.signal);
    return {const_cast<float*>(samples), take.read_samples, branch.sample_rate};
  }
  float* const samples = reserve_floats(worker.buffers.signal, take.read_samples + 1);
  float* out = samples;
  for (PartReader& reader : take.readers) {
    reader.read(out, worker);
    out += reader.samples();
  }
  return {samples, take.read_samples, branch.sample_rate};
}

const float* Clip::samples(size_t index, Worker& worker) {
  const Branch& branch = recipe.branches[index];
  Take& take = takes[index];
  Signal signal;
  if (branch.segment_samples && !key_ && take.steps_before_cut.empty() &&
      take.readers.size() == 1 && take.readers[0].reads_spans()) {
    float* const out = reserve_floats(worker.buffers.signal, take.output_samples);
    take.readers[0].read_span(take.cut, out, worker);
    std::fill(out + take.cut.count, out + take.output_samples, 0.0f);
    signal = {out, take.cut.count, branch.sample_rate};
    apply(take.steps_after_cut, signal, worker);
    return signal.samples;
  }

  signal = read(index, worker);
  if (recipe.stores_after_steps && take.is_cached) return signal.samples;
  if (!recipe.stores_after_steps) store_audio(index, signal, worker);
  if (take.is_cached && !take.steps_before_cut.empty()) {  // A store in memory lends its own copy.
    signal = copied(signal, {0, signal.count}, signal.count, worker.buffers);
  }
  apply(take.steps_before_cut, signal, worker);
  if (branch.segment_samples) {
    signal = copied(signal, take.cut, take.output_samples, worker.buffers);
    apply(take.steps_after_cut, signal, worker);
  }
  if (recipe.stores_after_steps) store_audio(index, signal, worker);
  return signal.samples;
}

void Clip::store_audio(size_t index, Signal signal, Worker& worker) {
  Store* const store = recipe.branches[index].audio_store.get();
  Take& take = takes[index];
  if (!key_ || !store || take.audio_entry) return;
  const Stopwatch stopwatch(worker.seconds.write);
  if (const auto key = key_to_store(take)) {
    write_waveform(*store, *key, signal.samples, signal.count);
    take.audio_entry = store->find(*key);
  }
}

std::optional<SourceKey> Clip::key_to_store(const Take& take) const {
  if (!key_) return {};
  // Features of cached audio are as old as it is, whatever became of its file since.
  if (take.is_cached) return SourceKey{take.audio_entry->record.key, key_->changed_ns};
  if (!key_->changed_ns) return key_;
  int64_t changed_ns = 0;
  for (const std::string& file : files_) {
    changed_ns = std::max(changed_ns, file_state(file.c_str()).changed_ns);
  }
  return changed_ns == key_->changed_ns ? key_ : std::nullopt;
}

void Clip::close() {
  for (Take& take : takes) {
    for (PartReader& reader : take.readers) reader.close();
  }
}

}  // namespace fastio
