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
  for (size_t index = 0; index < at_rates.size(); ++index) {
    const Branch& branch = recipe.branches[index];
    ClipAtRate& at_rate = at_rates[index];
    at_rate.audio_entry = find(branch.audio_store);
    at_rate.entries.clear();
    for (const Output& output : branch.outputs) at_rate.entries.push_back(find(output.store));
    const bool has_outputs =
        !at_rate.entries.empty() &&
        std::count(at_rate.entries.begin(), at_rate.entries.end(), nullptr) == 0;
    at_rate.is_cached = branch.audio_store ? at_rate.audio_entry != nullptr : has_outputs;
  }
  return is_cached();
}

void Clip::forget_key() {
  key_.reset();
  for (ClipAtRate& at_rate : at_rates) at_rate.is_cached = false;
}

bool Clip::is_cached() const {
  return std::all_of(at_rates.begin(), at_rates.end(),
                     [](const ClipAtRate& at_rate) { return at_rate.is_cached; });
}

void Clip::set_parts(std::vector<Part> parts, std::vector<std::string> files) {
  for (ClipAtRate& at_rate : at_rates) at_rate.readers.clear();
  parts_ = std::move(parts), files_ = std::move(files);
}

void Clip::open(Worker& worker) {
  const ClipAtRate* sibling = nullptr;
  for (size_t index = 0; index < at_rates.size(); ++index) {
    const Branch& branch = recipe.branches[index];
    ClipAtRate& at_rate = at_rates[index];
    at_rate.readers.clear();
    if (at_rate.is_cached) {
      at_rate.read_samples =
          (at_rate.audio_entry ? at_rate.audio_entry : at_rate.entries[0])->record.length;
    } else {
      at_rate.read_samples = 0;
      for (size_t part = 0; part < parts_.size(); ++part) {
        const PartReader& reader = at_rate.readers.emplace_back(
            parts_[part], branch.sample_rate, worker, sibling ? &sibling->readers[part] : nullptr);
        if (!branch.segment_samples) reader.require_listed_length();
        at_rate.read_samples += reader.samples();
      }
      sibling = &at_rate;
    }
    if (at_rate.read_samples < 1) throw ClipError("it has no samples");
    at_rate.uncut_samples = at_rate.read_samples;
    for (const WaveformStep* step : at_rate.steps_before_cut) {
      at_rate.uncut_samples = step->length(at_rate.uncut_samples);
    }
  }
  place_cuts();
  for (size_t index = 0; index < at_rates.size(); ++index) {
    for (const FrontEnd* judge : recipe.branches[index].length_judges) {
      judge->frame_count(at_rates[index].output_samples);
    }
  }
}

// The first branch chooses, so that all segments start at the same time.
void Clip::place_cuts() {
  const Branch& first = recipe.branches[0];
  const int64_t spare = std::max<int64_t>(at_rates[0].uncut_samples - first.segment_samples, 0);
  const int64_t last = first.segment_samples ? spare / first.segment_step : 0;
  const int64_t chosen = std::clamp<int64_t>(cut_place * (last + 1), 0, last);
  for (size_t index = 0; index < at_rates.size(); ++index) {
    const Branch& branch = recipe.branches[index];
    ClipAtRate& at_rate = at_rates[index];
    const int64_t wanted = branch.segment_samples ? branch.segment_samples : at_rate.uncut_samples;
    const int64_t start = std::min(chosen * branch.segment_step, at_rate.uncut_samples - 1);
    at_rate.cut = {start, std::min(wanted, at_rate.uncut_samples - start)};
    at_rate.output_samples = recipe.fills_segments ? wanted : at_rate.cut.count;
  }
}

Signal Clip::read(size_t index, Worker& worker) {
  const Branch& branch = recipe.branches[index];
  ClipAtRate& at_rate = at_rates[index];
  if (at_rate.is_cached) {
    const Stopwatch stopwatch(worker.seconds.read);
    const float* samples =
        read_waveform(*branch.audio_store, *at_rate.audio_entry, worker.buffers.signal);
    return {const_cast<float*>(samples), at_rate.read_samples, branch.sample_rate};
  }
  float* const samples = reserve_floats(worker.buffers.signal, at_rate.read_samples + 1);
  float* out = samples;
  for (PartReader& reader : at_rate.readers) {
    reader.read(out, worker);
    out += reader.samples();
  }
  return {samples, at_rate.read_samples, branch.sample_rate};
}

const float* Clip::samples(size_t index, Worker& worker) {
  const Branch& branch = recipe.branches[index];
  ClipAtRate& at_rate = at_rates[index];
  Signal signal;
  if (branch.segment_samples && !key_ && at_rate.steps_before_cut.empty() &&
      at_rate.readers.size() == 1 && at_rate.readers[0].reads_spans()) {
    float* const out = reserve_floats(worker.buffers.signal, at_rate.output_samples);
    at_rate.readers[0].read_span(at_rate.cut, out, worker);
    std::fill(out + at_rate.cut.count, out + at_rate.output_samples, 0.0f);
    signal = {out, at_rate.cut.count, branch.sample_rate};
    apply(at_rate.steps_after_cut, signal, worker);
    return signal.samples;
  }

  signal = read(index, worker);
  if (recipe.stores_after_steps && at_rate.is_cached) return signal.samples;
  if (!recipe.stores_after_steps) store_audio(index, signal, worker);
  if (at_rate.is_cached &&
      !at_rate.steps_before_cut.empty()) {  // A store in memory lends its own copy.
    signal = copied(signal, {0, signal.count}, signal.count, worker.buffers);
  }
  apply(at_rate.steps_before_cut, signal, worker);
  if (branch.segment_samples) {
    signal = copied(signal, at_rate.cut, at_rate.output_samples, worker.buffers);
    apply(at_rate.steps_after_cut, signal, worker);
  }
  if (recipe.stores_after_steps) store_audio(index, signal, worker);
  return signal.samples;
}

void Clip::store_audio(size_t index, Signal signal, Worker& worker) {
  Store* const store = recipe.branches[index].audio_store.get();
  ClipAtRate& at_rate = at_rates[index];
  if (!key_ || !store || at_rate.audio_entry) return;
  const Stopwatch stopwatch(worker.seconds.write);
  if (const auto key = key_to_store(at_rate)) {
    write_waveform(*store, *key, signal.samples, signal.count);
    at_rate.audio_entry = store->find(*key);
  }
}

std::optional<SourceKey> Clip::key_to_store(const ClipAtRate& at_rate) const {
  if (!key_) return {};
  // Features of cached audio are as old as it is, whatever became of its file since.
  if (at_rate.is_cached) return SourceKey{at_rate.audio_entry->record.key, key_->changed_ns};
  if (!key_->changed_ns) return key_;
  int64_t changed_ns = 0;
  for (const std::string& file : files_) {
    changed_ns = std::max(changed_ns, file_state(file.c_str()).changed_ns);
  }
  return changed_ns == key_->changed_ns ? key_ : std::nullopt;
}

void Clip::close() {
  for (ClipAtRate& at_rate : at_rates) {
    for (PartReader& reader : at_rate.readers) reader.close();
  }
}

}  // namespace fastio
