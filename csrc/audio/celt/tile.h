// Decodes a run of frames, a tile at a time. Each stage takes the whole tile, so that it finds
// enough leaves or blocks of one size to fill the SIMD lanes.
#pragma once

#include <new>

#include "audio/celt/parser.h"
#include "audio/celt/pulses.h"
#include "audio/celt/spectrum.h"
#include "audio/celt/synthesis.h"

namespace fastio::celt {
namespace {

constexpr int kTileFrames = 32;
constexpr int kTileSamples = kTileFrames * kLongSamples;
// What the post-filter reaches back to.
constexpr int kHistorySamples = kMaxPeriod + 2;
// A block's inverse MDCT starts this far into its overlap with the block before.
constexpr int kBlockDelay = kOverlapSamples / 2;
// Vectors reach past the last bin of the last block.
constexpr int kSlackSamples = 4;

FASTIO_INLINE int samples_of(int scale) { return kShortSamples << scale; }

class TileDecoder {
 public:
  TileDecoder(const Tables& tables, const Job& job)
      : tables_(tables), job_(job), parser_(tables), deemphasis_(job.decimation) {
    while (wanted_bands_ < kBands && kBandEdges[wanted_bands_] * job.decimation < kShortSamples) {
      ++wanted_bands_;
    }
    for (int output = 0; output < job.outputs; ++output) {
      __builtin_memset(signals_[output], 0, (kHistorySamples + kBlockDelay) * sizeof(float));
    }
  }

  void run() {
    int64_t next = 0;
    for (const int64_t first_heard = find_first_heard(); next < first_heard; ++next) {
      parse(next, 0, leaves_);
      advance_pitch(frames_[0]);
      position_ += samples_of(frames_[0].scale) / job_.decimation;
    }
    for (; next < job_.frame_count; next += kTileFrames) {
      decode_tile(next, smaller<int64_t>(kTileFrames, job_.frame_count - next));
    }
  }

 private:
  // Frames before this one matter only for their energies. Later ones reach the first wanted sample
  // through the overlap, the de-emphasis and the post-filter's echoes.
  int64_t find_first_heard() {
    constexpr int kDeemphasisSamples = 120;
    constexpr float kNegligible = 1e-7f;
    int64_t reach = job_.skip * job_.decimation - kDeemphasisSamples;
    int64_t number = 0, start = 0;
    const auto go_to = [&](int64_t sample) {
      while (number > 0 && start > sample) start -= samples_of(job_.frames[--number].scale);
      while (number + 1 < job_.frame_count &&
             start + samples_of(job_.frames[number].scale) <= sample) {
        start += samples_of(job_.frames[number++].scale);
      }
    };
    for (float echo = 1; echo > kNegligible && reach > 0;) {
      // The strongest and longest of the filters that could carry anything across `reach`. A
      // frame's filter lasts into the next two short blocks.
      go_to(reach + kHistorySamples);
      const int64_t last = number;
      go_to(reach - 2 * kShortSamples);
      PitchFilter worst;
      for (int64_t i = number; i <= last; ++i) {
        const PitchFilter filter = parser_.peek_pitch_filter(job_.frames[i]);
        worst = {larger(worst.gain, filter.gain), larger(worst.period, filter.period)};
      }
      const int echoes = kHistorySamples / (worst.period + 2);
      for (int i = 0; i < echoes && echo > kNegligible && worst.gain > 0; ++i) {
        echo *= worst.gain, reach -= worst.period + 2;
      }
      if (worst.gain == 0) break;
    }
    go_to(reach - kOverlapSamples);
    return number;
  }

  // Parses frame `number` into the tile's `slot`. Returns the end of the leaves to decode.
  Leaf* parse(int64_t number, int slot, Leaf* leaves) {
    Frame& frame = frames_[slot];
    parser_.parse(job_.frames[number], frame, leaves, shapes_, slot * 2 * kShapeFloats);
    if (job_.final_ranges) job_.final_ranges[number] = parser_.final_range();
    // The noise for collapsed blocks is drawn after that of all bands, wanted or not.
    if (!frame.fills_collapsed) frame.band_count = smaller(frame.band_count, wanted_bands_);
    if (frame.band_count == 0) return leaves;
    const Band& last = frame.bands[frame.band_count - 1];
    return larger(last.end[0], last.end[1]);
  }

  void decode_tile(int64_t first, int count) {
    Leaf* leaves_end = leaves_;
    for (int slot = 0; slot < count; ++slot) leaves_end = parse(first + slot, slot, leaves_end);
    decode_pulses(tables_, leaves_, leaves_end, sorted_leaves_, shapes_);
    int samples = 0;
    for (int slot = 0; slot < count; samples += samples_of(frames_[slot++].scale)) {
      build_blocks(slot, samples);
    }
    for (int scale = 0; scale < kScales; ++scale) transform_queued(scale);
    for (int slot = 0, at = 0; slot < count; at += samples_of(frames_[slot++].scale)) {
      filter(frames_[slot], at);
    }
    for (int output = 0; output < job_.outputs; ++output) write(output, samples);
    position_ += samples / job_.decimation;
  }

  float* signal(int output) { return signals_[output] + kHistorySamples; }

  // Puts the spectrum of each of a frame's blocks where its samples will be.
  FASTIO_NOINLINE void build_blocks(int slot, int at) {
    const Frame& frame = frames_[slot];
    const int log_blocks = frame.is_transient ? frame.scale : 0, scale = frame.scale - log_blocks;
    float woven[2][kShapeFloats];
    float* const starts[2] = {signal(0) + at + kBlockDelay, signal(1) + at + kBlockDelay};
    float* const spectra[2] = {log_blocks ? woven[0] : starts[0],
                               log_blocks ? woven[1] : starts[1]};
    SpectrumBuilder builder(tables_, frame, wanted_bands_, shapes_, slot * 2 * kShapeFloats);
    const int size = samples_of(scale);
    const int bins = smaller(builder.build(job_, spectra) >> log_blocks, size / job_.decimation);
    for (int output = 0; output < job_.outputs; ++output) {
      for (int block = 0; block < 1 << log_blocks; ++block) {
        float* const row = starts[output] + block * size;
        for (int i = 0; log_blocks && i < bins; ++i)
          row[i] = woven[output][(i << log_blocks) + block];
        __builtin_memset(row + bins, 0, (size - bins) * sizeof(float));
        queues_[scale][queued_[scale]++] = row;
        if (queued_[scale] == kLanes) transform_queued(scale);
      }
    }
  }

  void transform_queued(int scale) {
    if (queued_[scale] == 0) return;
    for (int lane = queued_[scale]; lane < kLanes; ++lane) queues_[scale][lane] = queues_[scale][0];
    inverse_mdct(tables_.transforms[scale], queues_[scale], points_);
    queued_[scale] = 0;
  }

  // A frame's post-filter takes over after its first short block.
  void advance_pitch(const Frame& frame) {
    older_pitch_ = frame.scale > 0 ? frame.pitch : pitch_;
    pitch_ = frame.pitch;
  }

  FASTIO_NOINLINE void filter(const Frame& frame, int at) {
    const int samples = samples_of(frame.scale);
    for (int output = 0; output < job_.outputs; ++output) {
      float* const x = signal(output) + at;
      for (int i = 0; i < samples; i += frame.is_transient ? kShortSamples : samples) {
        overlap(tables_, x + i);
      }
      filter_pitch(tables_, older_pitch_, pitch_, x, kShortSamples);
      if (frame.scale == 0) continue;
      filter_pitch(tables_, pitch_, frame.pitch, x + kShortSamples, samples - kShortSamples);
    }
    advance_pitch(frame);
  }

  // Hands over what is wanted of the tile, and keeps what the next one needs.
  void write(int output, int samples) {
    float* const x = signal(output);
    const int count = samples / job_.decimation;
    // The shapes are done with, and have the room.
    deemphasis_.run(x, count, last_samples_[output], shapes_);
    last_samples_[output] = shapes_[count - 1];
    const int64_t at = position_ - job_.skip;
    const int64_t begin = larger<int64_t>(at, 0), end = smaller(at + count, job_.count);
    if (begin < end) {
      __builtin_memcpy(job_.out[output] + begin, shapes_ + (begin - at),
                       (end - begin) * sizeof(float));
    }
    __builtin_memmove(signals_[output], x + samples - kHistorySamples,
                      (kHistorySamples + kBlockDelay) * sizeof(float));
  }

  const Tables& tables_;
  const Job& job_;
  Parser parser_;
  Deemphasis deemphasis_;
  int wanted_bands_ = 0;
  int64_t position_ = 0;  // of the tile's first sample, at the rate of the output
  PitchFilter older_pitch_, pitch_;
  float last_samples_[2] = {};
  int queued_[kScales] = {};
  float* queues_[kScales][kLanes];  // blocks that wait for the inverse MDCT

  Frame frames_[kTileFrames];
  Complex<float> points_[kLongSamples / 2];
  alignas(64) float shapes_[kTileFrames * 2 * kShapeFloats];
  alignas(64) float signals_[2][kHistorySamples + kBlockDelay + kTileSamples + kSlackSamples];
  Leaf leaves_[kTileFrames * kMaxFrameLeaves];
  Leaf* sorted_leaves_[kTileFrames * kMaxFrameLeaves + kLeafKinds * kLanes];
};

void decode_job(const Tables& tables, const Job& job, void* memory) {
  (new (memory) TileDecoder(tables, job))->run();
}

constexpr Kernel kThisKernel = {sizeof(TileDecoder), decode_job};

}  // namespace
}  // namespace fastio::celt
