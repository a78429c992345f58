// Reads a frame's symbols in the order of RFC 6716, table 56.
#pragma once

#include "audio/celt/energy.h"
#include "audio/celt/shapes.h"

namespace fastio::celt {
namespace {

FASTIO_INLINE bool read_is_silent(RangeDecoder& in) { return in.flag(15); }

FASTIO_INLINE PitchFilter read_pitch_filter(RangeDecoder& in) {
  if (in.bits_left() < 16 || !in.flag(1)) return {};
  PitchFilter filter;
  const int octave = in.uniform(6);
  filter.period = (16 << octave) + in.raw_bits(4 + octave) - 1;
  filter.gain = (in.raw_bits(3) + 1) * (3 / 32.0f);
  if (in.bits_left() >= 2) filter.tapset = in.symbol(kTapsetChances, 4);
  return filter;
}

FASTIO_INLINE void read_resolution_changes(RangeDecoder& in, Frame& frame, int bands) {
  int rarity = frame.is_transient ? 2 : 4;
  const bool may_select = frame.scale > 0 && in.bits_left() > rarity;
  uint32_t flags = 0;
  for (uint32_t band = 0, flag = 0; int(band) < bands; ++band) {
    if (in.bits_left() - may_select >= rarity) flag ^= in.flag(rarity);
    flags |= flag << band;
    rarity = frame.is_transient ? 4 : 5;
  }
  const auto& tables = kResolutionChanges[frame.scale][frame.is_transient];
  const bool selects = may_select && tables[0][flags != 0] != tables[1][flags != 0] && in.flag(1);
  for (int band = 0; band < bands; ++band) {
    frame.bands[band].resolution_change = tables[selects][flags >> band & 1];
  }
}

class Parser {
 public:
  explicit Parser(const Tables& tables) : tables_(tables) {}

  uint32_t final_range() const { return final_range_; }

  PitchFilter peek_pitch_filter(const CodedFrame& coded) {
    RangeDecoder in(tables_, coded, copy_);
    return read_is_silent(in) ? PitchFilter{} : read_pitch_filter(in);
  }

  // The last three are as for ShapeReader.
  FASTIO_NOINLINE void parse(const CodedFrame& coded, Frame& frame, Leaf* leaves, float* shapes,
                             uint32_t first_at) {
    RangeDecoder in(tables_, coded, copy_);
    frame.scale = coded.scale, frame.channels = coded.channels;
    frame.seed = final_range_;
    if (read_is_silent(in)) {
      frame.band_count = 0, frame.pitch = {};
      frame.is_transient = frame.fills_collapsed = false;
      energies_.silence();
    } else {
      frame.band_count = coded.bands;
      frame.pitch = read_pitch_filter(in);
      frame.is_transient = coded.scale > 0 && in.bits_left() >= 3 && in.flag(3);
      energies_.read_coarse(in, coded);
      read_resolution_changes(in, frame, coded.bands);
      frame.spread = in.bits_left() >= 4 ? in.symbol(kSpreadChances, 32) : kNormalSpread;
      Allocation shares;
      Allocator(in, coded, shares).run(frame.is_transient);
      frame.intensity_band = shares.intensity_band, frame.is_dual = shares.is_dual;
      energies_.read_fine(in, coded, shares);
      in = ShapeReader(tables_, in, frame, leaves, shapes, first_at).read(coded.bands, shares);
      frame.fills_collapsed = shares.collapse_eighths && in.raw_bits(1);
      energies_.read_leftover_bits(in, coded, shares);
      if (frame.fills_collapsed) energies_.find_collapse_levels(frame, coded.bands, shares);
    }
    energies_.finish(frame, coded.bands);
    final_range_ = in.range();
  }

 private:
  const Tables& tables_;
  Energies energies_;
  uint32_t final_range_ = 0;
  PaddedFrame copy_;
};

}  // namespace
}  // namespace fastio::celt
