// Shares a frame's bits among its bands (RFC 6716, section 4.3.3). The encoder comes to the same
// result, so every rounding is part of the format.
#pragma once

#include "audio/celt/range_decoder.h"

namespace fastio::celt {
namespace {

struct Allocation {
  int shape_eighths[kBandSlots];
  int fine_bits[kBandSlots];       // for each channel's energy
  bool is_rounded_up[kBandSlots];  // these come last for the bits that are left at the end
  int coded_bands;                 // the higher ones get no pulses
  int spare_eighths;               // what the caps left over
  int collapse_eighths;            // kept for the flag that fills collapsed blocks
  int intensity_band;
  bool is_dual;
};

class Allocator {
 public:
  FASTIO_INLINE Allocator(RangeDecoder& in, const CodedFrame& frame, Allocation& out)
      : in_(in),
        out_(out),
        scale_(frame.scale),
        channels_(frame.channels),
        bands_(frame.bands),
        floor_(8 * channels_) {
    for (int band = 0; band < kBandSlots; ++band) {
      const int bins = kBandWidths[band] << scale_;
      values_[band] = band < bands_ ? channels_ * bins : 0;
      caps_[band] = (kBinCaps[scale_][channels_ - 1][band] + 64) * values_[band] >> 2;
      thresholds_[band] = larger(floor_, 3 * bins >> 1);
      boosts_[band] = 0;
    }
  }

  FASTIO_INLINE void run(bool is_transient) {
    read_boosts_and_trim();
    total_ = in_.eighths_left() - 1;
    out_.collapse_eighths = is_transient && scale_ >= 2 && total_ >= 8 * (scale_ + 2) ? 8 : 0;
    total_ = larger(total_ - out_.collapse_eighths, 0);
    skip_eighths_ = reserve(8);
    intensity_eighths_ = channels_ == 2 ? reserve(kChoiceEighths[bands_ + 1]) : 0;
    const int dual_eighths = intensity_eighths_ ? reserve(8) : 0;

    spend_by_quality();
    read_skips();
    out_.intensity_band = intensity_eighths_ ? in_.uniform(out_.coded_bands + 1) : 0;
    if (out_.intensity_band == 0) total_ += dual_eighths;
    out_.is_dual = out_.intensity_band > 0 && dual_eighths && in_.flag(1);
    take_out_fine_bits();
  }

 private:
  typedef int PerBand[kBandSlots];

  FASTIO_INLINE int reserve(int eighths) {
    if (eighths > total_) return 0;
    total_ -= eighths;
    return eighths;
  }

  FASTIO_INLINE void read_boosts_and_trim() {
    int boosted = 0;
    for (int band = 0, first_rarity = 6; band < bands_; ++band) {
      const int step = smaller(8 * values_[band], larger(48, values_[band]));
      for (int rarity = first_rarity; in_.eighths_left() - boosted > 8 * rarity &&
                                      boosts_[band] < caps_[band] && in_.flag(rarity);
           rarity = 1) {
        boosts_[band] += step, boosted += step;
      }
      if (boosts_[band]) first_rarity = larger(2, first_rarity - 1), last_boosted_ = band;
    }
    const int trim = in_.eighths_left() - boosted >= 48 ? in_.symbol(kTrimChances, 128) : 5;
    for (int band = 0; band < kBandSlots; ++band) {
      const int tilt = values_[band] * (trim - 5 - scale_) * (bands_ - 1 - band) >> 3;
      tilts_[band] = tilt - (values_[band] == channels_ ? floor_ : 0);
    }
  }

  // What the bands ask for at a quality of the table, or one above it.
  FASTIO_INLINE void ask(int quality, PerBand& asked) const {
    const uint8_t* const row = kStaticAllocation[smaller(quality, kQualities - 1)];
    for (int band = 0; band < kBandSlots; ++band) {
      const int plain = quality == kQualities ? caps_[band] : values_[band] * row[band] >> 2;
      asked[band] =
          (plain > 0 ? larger(0, plain + tilts_[band]) : 0) + (quality ? boosts_[band] : 0);
    }
  }

  // Above the last band that reaches its threshold, a band gets at most a bit of fine energy.
  FASTIO_INLINE int grant(const PerBand& asked, PerBand& granted) const {
    int end = 0, sum = 0;
    FASTIO_KEEP_LOOP
    for (int band = 0; band < kBandSlots; ++band) {
      end = larger(end, (band + 1) & -int(asked[band] >= thresholds_[band]));
    }
    FASTIO_KEEP_LOOP
    for (int band = 0; band < kBandSlots; ++band) {
      const int least = asked[band] >= floor_ ? floor_ : 0;
      granted[band] = smaller(band < end ? asked[band] : least, caps_[band]);
      sum += granted[band];
    }
    return sum;
  }

  // Finds the highest quality that fits, to 1/64 of the table's step.
  FASTIO_INLINE void spend_by_quality() {
    PerBand low, high, asked;
    int fitting = 0;
    for (int too_high = kQualities; fitting + 1 < too_high;) {
      const int middle = (fitting + too_high) / 2;
      ask(middle, asked);
      (grant(asked, out_.shape_eighths) > total_ ? too_high : fitting) = middle;
    }
    ask(fitting, low), ask(fitting + 1, high);
    const auto spend = [&](int share) FASTIO_INLINE_LAMBDA {
      for (int band = 0; band < kBandSlots; ++band) {
        asked[band] = low[band] + (share * larger(0, high[band] - low[band]) >> 6);
      }
      return grant(asked, out_.shape_eighths);
    };
    int share = 0;
    for (int step = 32; step > 0; step /= 2) share += step & -int(spend(share + step) <= total_);
    spent_ = spend(share);
  }

  // What is not yet spent goes evenly to the bins of the first `bands`, and its remainder to the
  // lowest.
  struct Surplus {
    int each, remainder;

    FASTIO_INLINE Surplus(uint32_t eighths, int bands)
        : each(eighths / kBandEdges[bands]), remainder(eighths % kBandEdges[bands]) {}
    FASTIO_INLINE int of(int band) const {
      const int width = kBandWidths[band];
      return each * width + smaller(larger(remainder - kBandEdges[band], 0), width);
    }
  };

  // From the top down, bands give up their bits until the encoder says to stop.
  FASTIO_INLINE void read_skips() {
    int band = bands_ - 1;
    for (; band > last_boosted_; --band) {
      int& granted = out_.shape_eighths[band];
      int eighths = granted + Surplus(total_ - spent_, band + 1).of(band);
      if (eighths >= larger(thresholds_[band], floor_ + 8)) {
        if (in_.flag(1)) break;
        spent_ += 8, eighths -= 8;
      }
      if (intensity_eighths_) {
        spent_ -= intensity_eighths_ - kChoiceEighths[band + 1];
        intensity_eighths_ = kChoiceEighths[band + 1];
      }
      const int kept = eighths >= floor_ ? floor_ : 0;
      spent_ += kept - granted;
      granted = kept;
    }
    if (band == last_boosted_) total_ += skip_eighths_;
    out_.coded_bands = band + 1;
  }

  // The fine bits that suit a band of several bins with `eighths` in all.
  FASTIO_INLINE void choose_fine_bits(int band, int eighths) {
    const int bins = kBandWidths[band] << scale_;
    const bool has_angle = bins > 2 && !out_.is_dual && band < out_.intensity_band;
    const int freedoms = values_[band] + has_angle;
    const int weight = freedoms * (kChoiceEighths[kBandWidths[band]] + 8 * scale_);
    int worth = eighths + (weight >> 1) - (bins == 2 ? 19 : 21) * freedoms;
    worth += worth < 16 * freedoms ? weight >> 2 : worth < 24 * freedoms ? weight >> 3 : 0;
    const int nearest = uint32_t(larger(0, worth + 4 * freedoms)) / uint32_t(8 * freedoms);
    const int bits = smaller(smaller(nearest, eighths >> (2 + channels_)), kMaxFineBits);
    out_.fine_bits[band] = bits;
    out_.is_rounded_up[band] = bits * 8 * freedoms >= worth;
  }

  FASTIO_INLINE void take_out_fine_bits() {
    const Surplus surplus(total_ - spent_, out_.coded_bands);
    int carried = 0;
    for (int band = 0; band < out_.coded_bands; ++band) {
      const bool is_one_bin = values_[band] == channels_;
      const int offered = out_.shape_eighths[band] + surplus.of(band) + carried;
      const int eighths = smaller(offered, is_one_bin ? floor_ : caps_[band]);
      int& fine_bits = out_.fine_bits[band];
      fine_bits = 0, out_.is_rounded_up[band] = true;
      if (!is_one_bin) choose_fine_bits(band, eighths);
      out_.shape_eighths[band] = eighths - fine_bits * floor_;
      // What is over the cap buys more fine bits, and the rest goes on to the next band.
      int excess = offered - eighths;
      if (excess > 0) {
        const int more = smaller(excess >> (2 + channels_), kMaxFineBits - fine_bits);
        fine_bits += more;
        out_.is_rounded_up[band] = more * floor_ >= excess - carried;
        excess -= more * floor_;
      }
      carried = excess;
    }
    out_.spare_eighths = carried;
    for (int band = out_.coded_bands; band < bands_; ++band) {
      out_.fine_bits[band] = out_.shape_eighths[band] >> (2 + channels_);
      out_.is_rounded_up[band] = out_.fine_bits[band] == 0;
      out_.shape_eighths[band] = 0;
    }
  }

  RangeDecoder& in_;
  Allocation& out_;
  const int scale_, channels_, bands_;
  const int floor_;  // a bit for each channel; this and all below are in eighths
  int total_ = 0, spent_ = 0, skip_eighths_ = 0, intensity_eighths_ = 0;
  PerBand caps_, thresholds_, boosts_, tilts_;
  PerBand values_;  // the bins of all channels
  int last_boosted_ = 0;
};

}  // namespace
}  // namespace fastio::celt
