#include "pipeline/clip.h"

#include <algorithm>
#include <cmath>

#include "cache/file.h"

namespace fastio {
namespace {

void apply(const std::vector<const WaveformStep*>& steps, Signal& signal, Worker& worker) {
  if (steps.empty()) return;
  const Stopwatch stopwatch(worker.seconds.augment);
  for (const WaveformStep* step : steps) step->apply(signal, worker);
}

// Copies a span to a buffer of `room` samples that steps may write to.
Signal copied(Signal signal, SampleSpan span, int64_t room, Buffers& buffers) {
  float* const out = reserve_floats(buffers.spare, room);
  std::copy_n(signal.samples + span.first, span.count, out);
  std::swap(buffers.signal, buffers.spare);
  return {out, span.count, signal.sample_rate};
}

// Repeat n begins at the sample nearest to n * period, which need not be a whole number.
void repeat(Signal& signal, int64_t count, double period) {
  const int64_t own = std::clamp<int64_t>(std::llround(period), 1, signal.count);
  for (int64_t n = 0, start = 0; start < count; ++n) {
    const int64_t end = std::clamp<int64_t>(std::llround((n + 1) * period), start + 1, count);
    const int64_t copied = std::min(own, end - start);
    if (start) std::copy_n(signal.samples, copied, signal.samples + start);
    std::fill(signal.samples + start + copied, signal.samples + end, signal.samples[own - 1]);
    start = end;
  }
  signal.count = count;
}

}  // namespace

double ClipAtRate::speed() const {
  double speed = 1;
  for (const WaveformStep* step : steps_before_cut) {
    if (const Conversion* change = step->conversion()) {
      speed *= static_cast<double>(change->from_rate) / change->to_rate;
    }
  }
  return speed;
}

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
      const Target target = {branch.sample_rate, branch.filter, branch.refuses_other_rates,
                             seeks(index)};
      for (size_t part = 0; part < parts_.size(); ++part) {
        const PartReader& reader = at_rate.readers.emplace_back(
            parts_[part], target, worker, sibling ? &sibling->readers[part] : nullptr);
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
    at_rate.output_samples = recipe.segment_fill == SegmentFill::kNone ? at_rate.cut.count : wanted;
  }
}

bool Clip::seeks(size_t index) const {
  const Branch& branch = recipe.branches[index];
  const ClipAtRate& at_rate = at_rates[index];
  const std::vector<const WaveformStep*>& steps = at_rate.steps_before_cut;
  const bool is_to_be_stored = key_ && branch.audio_store && !at_rate.audio_entry &&
                               branch.audio_store->write_failure().empty();
  return branch.segment_samples && !is_to_be_stored &&
         (steps.empty() || (steps.size() == 1 && steps[0]->conversion()));
}

void Clip::read_span(size_t index, SampleSpan span, float* out, Worker& worker) {
  ClipAtRate& at_rate = at_rates[index];
  if (at_rate.is_cached) {
    const Stopwatch stopwatch(worker.seconds.read);
    return read_waveform_span(*recipe.branches[index].audio_store, *at_rate.audio_entry, span.first,
                              span.count, out);
  }
  int64_t start = 0;
  for (PartReader& reader : at_rate.readers) {
    const int64_t first = std::max(span.first, start);
    const int64_t end = std::min(span.first + span.count, start + reader.samples());
    if (first < end) reader.read({first - start, end - first}, out + (first - span.first), worker);
    start += reader.samples();
  }
}

Signal Clip::read_cut(size_t index, Worker& worker) {
  const ClipAtRate& at_rate = at_rates[index];
  float* const out = reserve_floats(worker.buffers.signal, at_rate.output_samples);
  if (at_rate.steps_before_cut.empty()) {
    read_span(index, at_rate.cut, out, worker);
  } else {
    const Conversion& speed = *at_rate.steps_before_cut[0]->conversion();
    const SampleSpan input = speed.input_of(at_rate.cut, at_rate.read_samples);
    float* const unchanged = reserve_floats(worker.buffers.spare, input.count);
    read_span(index, input, unchanged, worker);
    const Stopwatch stopwatch(worker.seconds.augment);
    speed.run(worker.host, {unchanged, input, at_rate.read_samples}, at_rate.cut, out);
  }
  return {out, at_rate.cut.count, recipe.branches[index].sample_rate};
}

Signal Clip::read_whole(size_t index, Worker& worker) {
  const Branch& branch = recipe.branches[index];
  const ClipAtRate& at_rate = at_rates[index];
  if (at_rate.is_cached) {
    const Stopwatch stopwatch(worker.seconds.read);
    const float* samples =
        read_waveform(*branch.audio_store, *at_rate.audio_entry, worker.buffers.signal);
    return {const_cast<float*>(samples), at_rate.read_samples, branch.sample_rate};
  }
  float* const samples = reserve_floats(worker.buffers.signal, at_rate.read_samples);
  read_span(index, {0, at_rate.read_samples}, samples, worker);
  return {samples, at_rate.read_samples, branch.sample_rate};
}

const float* Clip::samples(size_t index, Worker& worker) {
  const bool is_cut = recipe.branches[index].segment_samples;
  ClipAtRate& at_rate = at_rates[index];
  Signal signal;
  if (seeks(index)) {
    signal = read_cut(index, worker);
  } else {
    signal = read_whole(index, worker);
    if (recipe.stores_after_steps && at_rate.is_cached) return signal.samples;
    if (!recipe.stores_after_steps) store_audio(index, signal, worker);
    // A store in memory lends its own copy.
    if (at_rate.is_cached && !at_rate.steps_before_cut.empty()) {
      signal = copied(signal, {0, signal.count}, signal.count, worker.buffers);
    }
    apply(at_rate.steps_before_cut, signal, worker);
    if (is_cut) signal = copied(signal, at_rate.cut, at_rate.output_samples, worker.buffers);
  }
  if (is_cut) {
    // Steps leave zeros alone, but treat repeats as part of the signal.
    if (recipe.segment_fill == SegmentFill::kRepeat) {
      // The first branch's length is the period in all, so that they do not drift apart.
      const double period = static_cast<double>(at_rates[0].cut.count) *
                            recipe.branches[index].sample_rate / recipe.branches[0].sample_rate;
      repeat(signal, at_rate.output_samples, period);
    } else {
      std::fill(signal.samples + signal.count, signal.samples + at_rate.output_samples, 0.0f);
    }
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
