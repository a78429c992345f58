#include "cache/payloads.h"

#include <algorithm>
#include <cstring>

#include "cache/convert.h"

namespace fastio {
namespace {

// The thread's buffer for one payload.
class PayloadBuffer {
 public:
  ~PayloadBuffer() { scratch.release_if_large(); }

  template <typename T>
  T* reserve(int64_t count) {
    return static_cast<T*>(scratch.reserve(count * sizeof(T)));
  }

  static thread_local inline Scratch scratch;
};

// A row as runs of consecutive values: one for each bin, or a single one if frames come first.
struct Lines {
  explicit Lines(const FrameRow& row)
      : count(row.time_major ? 1 : row.bins),
        unit(row.time_major ? row.bins : 1),
        first(row.values),
        stride(row.width * unit) {}

  float* operator[](int line) const { return first + line * stride; }

  const int count;
  const int unit;  // values that a frame has in each line
  float* const first;
  const int64_t stride;
};

// A fixed length, such as Whisper's 30 s, is mostly copies of one silent frame.
int64_t frames_before_repeats(const FrameRow& row) {
  const Lines lines(row);
  int64_t kept = 1;
  for (int line = 0; line < lines.count; ++line) {
    int64_t frames = row.frames;
    for (; frames > kept; --frames) {
      const float* last = lines[line] + (frames - 1) * lines.unit;
      if (std::memcmp(last, last - lines.unit, lines.unit * sizeof(float)) != 0) break;
    }
    kept = frames;
  }
  return kept;
}

bool pack_float16(const Lines& lines, int64_t line_values, uint16_t* out) {
  for (int line = 0; line < lines.count; ++line) {
    if (!converters().to_float16(lines[line], line_values, out + line * line_values)) return false;
  }
  return true;
}

uint64_t bytes_per_sample(Store& store, const Entry& entry) {
  const Record& record = entry.record;
  const bool is_float = record.encoding == Encoding::kFloat32;
  const uint64_t unit = is_float ? sizeof(float) : sizeof(int16_t);
  if ((!is_float && record.encoding != Encoding::kInt16) ||
      record.size_bytes / unit != uint64_t(record.length)) {
    store.reject(entry, "it is not a waveform");
  }
  return unit;
}

}  // namespace

void write_waveform(Store& store, const SourceKey& key, const float* samples, int64_t count) {
  PayloadBuffer buffer;
  int16_t* const narrow = buffer.reserve<int16_t>(count);
  if (converters().to_int16(samples, count, narrow)) {
    return store.add(key, count, Encoding::kInt16, narrow, count * sizeof(int16_t));
  }
  store.add(key, count, Encoding::kFloat32, samples, count * sizeof(float));
}

const float* read_waveform(Store& store, const Entry& entry, Scratch& scratch) {
  const Record& record = entry.record;
  if (bytes_per_sample(store, entry) == sizeof(float)) {
    return reinterpret_cast<const float*>(store.read(entry, scratch));
  }
  PayloadBuffer buffer;
  const auto* narrow = reinterpret_cast<const int16_t*>(store.read(entry, buffer.scratch));
  auto* const samples = static_cast<float*>(scratch.reserve(record.length * sizeof(float)));
  converters().from_int16(narrow, record.length, samples);
  return samples;
}

void read_waveform_span(Store& store, const Entry& entry, int64_t first, int64_t count,
                        float* out) {
  const uint64_t unit = bytes_per_sample(store, entry);
  PayloadBuffer buffer;
  const uint8_t* const bytes = store.read_range(entry, first * unit, count * unit, buffer.scratch);
  if (unit == sizeof(float)) return (void)std::memcpy(out, bytes, count * unit);
  converters().from_int16(reinterpret_cast<const int16_t*>(bytes), count, out);
}

bool round_to_float16(const FrameRow& row) {
  const Lines lines(row);
  const int64_t line_values = row.frames * lines.unit;
  PayloadBuffer buffer;
  uint16_t* const halves = buffer.reserve<uint16_t>(lines.count * line_values);
  if (!pack_float16(lines, line_values, halves)) return false;
  for (int line = 0; line < lines.count; ++line) {
    converters().from_float16(halves + line * line_values, line_values, lines[line]);
  }
  return true;
}

void write_frames(Store& store, const SourceKey& key, int64_t samples, const FrameRow& row,
                  bool float16) {
  const Lines lines(row);
  const int64_t line_values = frames_before_repeats(row) * lines.unit;
  const int64_t count = lines.count * line_values;
  PayloadBuffer buffer;
  if (float16) {
    uint16_t* const halves = buffer.reserve<uint16_t>(count);
    pack_float16(lines, line_values, halves);
    return store.add(key, samples, Encoding::kFloat16, halves, count * sizeof(uint16_t));
  }
  float* const packed = buffer.reserve<float>(count);
  for (int line = 0; line < lines.count; ++line) {
    std::copy_n(lines[line], line_values, packed + line * line_values);
  }
  store.add(key, samples, Encoding::kFloat32, packed, count * sizeof(float));
}

void read_frames(Store& store, const Entry& entry, const FrameRow& row) {
  const Record& record = entry.record;
  const bool is_half = record.encoding == Encoding::kFloat16;
  const uint64_t frame_bytes = row.bins * (is_half ? sizeof(uint16_t) : sizeof(float));
  const int64_t stored_frames = record.size_bytes / frame_bytes;
  if ((!is_half && record.encoding != Encoding::kFloat32) || record.size_bytes % frame_bytes ||
      stored_frames < 1 || stored_frames > row.frames) {
    store.reject(entry, "it does not have the shape of these features");
  }
  PayloadBuffer buffer;
  const uint8_t* const payload = store.read(entry, buffer.scratch);
  const Lines lines(row);
  const int64_t stored = stored_frames * lines.unit, whole = row.frames * lines.unit;
  if (!is_half && stored == whole) {
    const auto* values = reinterpret_cast<const float*>(payload);
    return converters().pad_lines(values, lines.count, whole, lines.stride, row.pad_value,
                                  row.values);
  }
  for (int line = 0; line < lines.count; ++line) {
    float* const out = lines[line];
    if (is_half) {
      const auto* halves = reinterpret_cast<const uint16_t*>(payload);
      converters().from_float16(halves + line * stored, stored, out);
    } else {
      std::memcpy(out, payload + line * stored * sizeof(float), stored * sizeof(float));
    }
    if (lines.unit == 1) {
      std::fill(out + stored, out + whole, float{out[stored - 1]});
    } else {
      for (int64_t at = stored; at < whole; at += lines.unit) {
        std::copy_n(out + stored - lines.unit, lines.unit, out + at);
      }
    }
    std::fill(out + whole, out + lines.stride, float{row.pad_value});
  }
}

}  // namespace fastio
