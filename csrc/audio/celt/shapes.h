// Reads the bands' shapes as lists of leaves (RFC 6716, section 4.3.4). Nothing that is read
// depends on what a leaf holds, so its pulses can be decoded later, or never.
#pragma once

#include "audio/celt/allocation.h"
#include "audio/celt/frame.h"

namespace fastio::celt {
namespace {

class ShapeReader {
 public:
  // The frame's shapes will lie in `shapes` from `first_at` on.
  FASTIO_INLINE ShapeReader(const Tables& tables, const RangeDecoder& in, Frame& frame,
                            Leaf* leaves, float* shapes, uint32_t first_at)
      : tables_(tables),
        in_(in),
        frame_(frame),
        next_leaf_(leaves),
        shapes_(shapes),
        first_at_(first_at) {}

  // Returns the decoder, past the shapes.
  FASTIO_INLINE RangeDecoder read(int bands, const Allocation& shares) {
    int balance = shares.spare_eighths, fold_end = 0;
    bool was_dense = true;
    for (int band = 0, left = in_.eighths_left(); band < bands; ++band) {
      remaining_ = left - shares.collapse_eighths - 1;
      int eighths = 0;
      if (const int to_go = shares.coded_bands - band; to_go > 0) {
        // What the lower bands saved or overspent is spread over the next three.
        const int share = to_go > 2 ? balance / 3 : to_go == 2 ? balance / 2 : balance;
        eighths = smaller(shares.shape_eighths[band] + share, smaller(remaining_ + 1, 16383));
        eighths = larger(eighths, 0);
      }
      if (was_dense || fold_end == 0) fold_end = band;
      frame_.bands[band].fold_end = fold_end;
      read_band(band, eighths);
      was_dense = eighths > 8 * kBandWidths[band] << frame_.scale;
      const int before = left;
      left = in_.eighths_left();
      balance += shares.shape_eighths[band] - (before - left);
    }
    return in_;
  }

 private:
  // What is to be read of a shape.
  struct Part {
    uint32_t at;
    int bins, log_blocks, first_block;
    float gain;
  };

  struct Split {
    int step, steps;
    Angle angle;

    FASTIO_INLINE float mid() const { return angle.cosine / 32768.0f; }
    FASTIO_INLINE float side() const { return angle.sine / 32768.0f; }
    FASTIO_INLINE bool has_both() const { return step != 0 && step != steps; }
    // How many more eighths the side should get than the mid.
    FASTIO_INLINE int lead(int bins) const {
      if (!has_both()) return step ? 16384 : -16384;
      return ((bins - 1) * angle.log_tangent + 128) >> 8;
    }
  };

  FASTIO_INLINE AngleScale angle_scale(int bins, int scale, int eighths, bool is_pair) const {
    const int log_bins = log_width_ + 8 * scale;
    const int freedoms = 2 * bins - 1 - is_pair, offset = (log_bins >> 1) - (is_pair ? 16 : 4);
    const int fair = uint32_t(larger(0, eighths + freedoms * offset)) / uint32_t(freedoms);
    const int most = smaller(eighths - log_bins - 32, kMaxAngleEighths);
    return tables_.angle_scales[larger(0, smaller(fair, most))];
  }

  // The chances rise by one from each end to the middle.
  FASTIO_INLINE int read_peaked(uint32_t steps) {
    const uint32_t total = (steps / 2 + 1) * (steps / 2 + 1), place = in_.find(total);
    const uint32_t mirrored = total - 1 - place, is_high = -uint32_t(mirrored < place);
    const uint32_t width = (int(__builtin_sqrtf(int(8 * smaller(place, mirrored) + 1))) + 1) / 2;
    const uint32_t outer = width * (width - 1) / 2;
    in_.take(outer + ((total - width - 2 * outer) & is_high), width, total);
    return width - 1 + ((steps + 2 - 2 * width) & is_high);
  }

  // Up to the middle, the steps are three times as likely as after it.
  FASTIO_INLINE int read_stepped(uint32_t steps) {
    const uint32_t likely = steps / 2 + 1, total = 4 * likely - 1, place = in_.find(total);
    const bool is_likely = place < 3 * likely;
    in_.take(is_likely ? place / 3 * 3 : place, is_likely ? 3 : 1, total);
    return is_likely ? place / 3 : place - 2 * likely;
  }

  // `read_step` is charged to `eighths`.
  template <typename ReadStep>
  FASTIO_INLINE Split read_split(AngleScale scale, int& eighths, ReadStep read_step) {
    const int before = in_.eighths_left(), step = read_step();
    const int cost = before - in_.eighths_left();
    eighths -= cost, remaining_ -= cost;
    return {step, scale.steps, tables_.angles[scale.first + step]};
  }

  // Calls read(is_side, eighths) for the half with more bits and then for the other, which also
  // gets most of what the first did not use.
  template <typename Read>
  FASTIO_INLINE void read_halves(const Split& split, int eighths, int lead, Read read) {
    const int for_mid = larger(0, smaller(eighths, (eighths - lead) / 2));
    const int first = larger(for_mid, eighths - for_mid), before = remaining_;
    const bool is_side_first = first != for_mid;
    read(is_side_first, first);
    const int unused = larger(0, first - (before - remaining_) - 24);
    const bool is_second_empty = split.step == (is_side_first ? split.steps : 0);
    read(!is_side_first, eighths - first + (is_second_empty ? 0 : unused));
  }

  FASTIO_INLINE void read_leaf(const Part& part, int size_number, int eighths) {
    const CodebooksOfSize& of_size = tables_.codebooks[size_number];
    const Codebook* book =
        of_size.books + of_size.nearest[smaller(larger(eighths, 0), kMaxLeafEighths)];
    while (book->eighths > remaining_ && book->pulses) --book;
    remaining_ -= book->eighths;
    const uint32_t index = book->pulses ? in_.uniform(book->vectors) : 0;
    const int kind = book->pulses ? 1 + size_number * (kMaxLogBlocks + 1) + part.log_blocks : 0;
    *next_leaf_++ = {index,
                     part.gain,
                     part.at,
                     uint8_t(part.bins),
                     uint8_t(book->pulses),
                     uint8_t(part.log_blocks),
                     uint8_t(part.first_block),
                     uint8_t(frame_.spread),
                     uint8_t(kind),
                     0};
  }

  // `scale` falls by one with each halving.
  FASTIO_INLINE void read_part(const Part& part, int scale, int eighths) {
    const int size_number = tables_.size_numbers[part.bins];
    if (scale >= 0 && eighths > tables_.codebooks[size_number].split_eighths) {
      return read_halved(part, scale - 1, eighths);
    }
    read_leaf(part, size_number, eighths);
  }

  FASTIO_NOINLINE void read_halved(const Part& whole, int scale, int eighths) {
    const int bins = whole.bins / 2;
    const bool is_in_time = whole.log_blocks > 0;
    const AngleScale angles = angle_scale(bins, scale, eighths, false);
    const Split split = read_split(angles, eighths, [&]() FASTIO_INLINE_LAMBDA -> int {
      if (angles.steps == 1) return 0;
      return is_in_time ? in_.uniform(angles.steps + 1) : read_peaked(angles.steps);
    });
    int lead = split.lead(bins);
    if (is_in_time && split.has_both()) {
      // The quieter half gets more than its share, and more so before an attack than after one.
      lead = 2 * split.step > split.steps ? lead - (lead >> (4 - scale))
                                          : smaller(0, lead + (8 * bins >> (5 - scale)));
    }
    const float gains[2] = {whole.gain * split.mid(), whole.gain * split.side()};
    read_halves(split, eighths, lead, [&](int is_side, int share) FASTIO_INLINE_LAMBDA {
      const int first_block = whole.first_block + (is_side << whole.log_blocks >> 1);
      const Part half = {whole.at + is_side * bins, bins, whole.log_blocks - is_in_time,
                         first_block, gains[is_side]};
      read_part(half, scale, share);
    });
  }

  FASTIO_INLINE void read_band(int number, int eighths) {
    Band& band = frame_.bands[number];
    const int scale = frame_.scale, bins = kBandWidths[number] << scale;
    const uint32_t at = first_at_ + (kBandEdges[number] << scale);
    band.coupling = Coupling::kSeparate, band.is_inverted = false, band.may_fill = true;
    band.begin[0] = band.end[0] = band.begin[1] = band.end[1] = next_leaf_;
    if (bins == 1) {
      for (int channel = 0; channel < frame_.channels; ++channel, remaining_ -= 8) {
        shapes_[at + channel * kShapeFloats] = remaining_ >= 8 && in_.raw_bits(1) ? -1 : 1;
      }
      return;
    }
    log_width_ = kChoiceEighths[kBandWidths[number]];
    const int log_blocks = Resolution(frame_, number).log_blocks;
    float gains[2] = {1, 1};
    const auto read_shape = [&](int shape, int share) FASTIO_INLINE_LAMBDA {
      band.begin[shape] = next_leaf_;
      read_part({at + shape * kShapeFloats, bins, log_blocks, 0, gains[shape]}, scale, share);
      band.end[shape] = next_leaf_;
    };
    const bool is_shared = number >= frame_.intensity_band;
    if (frame_.channels == 1 || (frame_.is_dual && !is_shared)) {
      for (int channel = 0; channel < frame_.channels; ++channel) {
        read_shape(channel, eighths >> (frame_.channels - 1));
      }
      return;
    }

    const AngleScale angles =
        is_shared ? tables_.angle_scales[0] : angle_scale(bins, scale, eighths, bins == 2);
    const Split split = read_split(angles, eighths, [&]() FASTIO_INLINE_LAMBDA -> int {
      if (angles.steps == 1) {
        band.is_inverted = eighths > 16 && remaining_ > 16 && in_.flag(2);
        return 0;
      }
      return bins > 2 ? read_stepped(angles.steps) : in_.uniform(angles.steps + 1);
    });
    band.mid = split.mid(), band.side = split.side();
    if (bins == 2) {
      const int turn_eighths = split.has_both() ? 8 : 0;
      band.coupling = 2 * split.step > split.steps ? Coupling::kOnlySide : Coupling::kOnlyMid;
      band.turn = in_.raw_bits(turn_eighths / 8) ? -1 : 1;
      remaining_ -= turn_eighths;
      return read_shape(0, eighths - turn_eighths);
    }
    band.coupling = Coupling::kMidSide;
    band.may_fill = split.step != split.steps;
    gains[1] = band.side;  // The mid keeps a length of one, since higher bands may copy it.
    read_halves(split, eighths, split.lead(bins), read_shape);
  }

  const Tables& tables_;
  RangeDecoder in_;
  Frame& frame_;
  Leaf* next_leaf_;
  float* const shapes_;
  const uint32_t first_at_;
  int remaining_ = 0;  // eighths of the frame, by the codebooks' nominal costs
  int log_width_ = 0;  // of the band, in eighths
};

}  // namespace
}  // namespace fastio::celt
