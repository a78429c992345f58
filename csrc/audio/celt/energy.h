// The bands' energies, which each frame predicts from the last (RFC 6716, section 4.3.2).
#pragma once

#include "audio/celt/allocation.h"
#include "audio/celt/frame.h"

namespace fastio::celt {
namespace {

// A residual is 0, -1, 1, -2, 2 and so on, with chances that decay down to one in kTotal.
FASTIO_INLINE int read_residual(RangeDecoder& in, uint32_t zero_chance, uint32_t decay) {
  constexpr uint32_t kTotal = 1 << 15;
  const uint32_t place = in.find(kTotal);
  uint32_t low = zero_chance << 7;
  if (place < low) return in.take(0, low, kTotal), 0;
  uint32_t magnitude = 1, width = ((kTotal - 32 - low) * (256 - decay) >> 9) + 1;
  for (; place >= low + 2 * width; ++magnitude) {
    low += 2 * width;
    width = ((width - 1) * decay >> 8) + 1;
  }
  const bool is_positive = place >= low + width;
  low += is_positive ? width : 0;
  in.take(low, smaller(width, kTotal - low), kTotal);
  return is_positive ? magnitude : -magnitude;
}

class Energies {
 public:
  Energies() {
    for (int channel = 0; channel < 2; ++channel) {
      for (int band = 0; band < kBandSlots; ++band) forget(channel, band);
    }
  }

  FASTIO_INLINE void read_coarse(RangeDecoder& in, const CodedFrame& frame) {
    const bool is_intra = in.bits_left() >= 3 && in.flag(3);
    const float kept = is_intra ? 0 : kTimePrediction[frame.scale] / 32768.0f;
    const float leak = (is_intra ? kIntraBandLeak : kBandLeak[frame.scale]) / 32768.0f;
    const uint8_t* const model = kEnergyModels[frame.scale][is_intra];
    if (frame.channels == 1) {
      for (int band = 0; band < kBandSlots; ++band) now_[0][band] = louder(now_, band);
    }
    float from_below[2] = {};
    for (int band = 0; band < frame.bands; ++band) {
      for (int channel = 0; channel < frame.channels; ++channel) {
        const float residual = in.bits_left() >= 15
                                   ? read_residual(in, model[2 * band], model[2 * band + 1])
                                   : read_last_residual(in);
        float& energy = now_[channel][band];
        energy = kept * larger(energy, -9.0f) + from_below[channel] + residual;
        from_below[channel] += residual - leak * residual;
      }
    }
  }

  FASTIO_INLINE void read_fine(RangeDecoder& in, const CodedFrame& frame,
                               const Allocation& shares) {
    for (int band = 0; band < frame.bands; ++band) {
      const int bits = shares.fine_bits[band];
      for (int channel = 0; channel < frame.channels; ++channel) {
        now_[channel][band] += (in.raw_bits(bits) + 0.5f) * kSteps[bits] - 0.5f;
      }
    }
  }

  FASTIO_INLINE void read_leftover_bits(RangeDecoder& in, const CodedFrame& frame,
                                        const Allocation& shares) {
    for (int round = 0; round < 2; ++round) {
      for (int band = 0; band < frame.bands && in.bits_left() >= frame.channels; ++band) {
        const int bits = shares.fine_bits[band];
        if (bits == kMaxFineBits || shares.is_rounded_up[band] != round) continue;
        for (int channel = 0; channel < frame.channels; ++channel) {
          now_[channel][band] += (in.raw_bits(1) - 0.5f) * kSteps[bits + 1];
        }
      }
    }
  }

  void silence() {
    for (auto& channel : now_) {
      for (float& energy : channel) energy = kSilentEnergy;
    }
  }

  // A collapsed block is filled to about the lower of the last two frames' levels, and with less
  // the more bits its band had (section 4.3.5).
  void find_collapse_levels(Frame& frame, int bands, const Allocation& shares) const {
    for (int band = 0; band < bands; ++band) {
      const int bins = kBandWidths[band] << frame.scale;
      const float most = -1 - (1 + shares.shape_eighths[band]) / bins / 8.0f;
      for (int channel = 0; channel < frame.channels; ++channel) {
        const float earlier = frame.channels == 1
                                  ? smaller(louder(last_, band), louder(before_last_, band))
                                  : smaller(last_[channel][band], before_last_[channel][band]);
        const float rise = larger(0.0f, now_[channel][band] - earlier);
        frame.collapse_levels[channel][band] = smaller(most, (frame.scale == 3 ? 1.5f : 1) - rise);
      }
    }
  }

  // Hands the energies to `frame`, and makes them the past.
  FASTIO_INLINE void finish(Frame& frame, int bands) {
    if (frame.channels == 1) __builtin_memcpy(now_[1], now_[0], sizeof now_[0]);
    __builtin_memcpy(frame.energies, now_, sizeof now_);
    if (!frame.is_transient) {
      __builtin_memcpy(before_last_, last_, sizeof now_);
      __builtin_memcpy(last_, now_, sizeof now_);
    }
    for (int channel = 0; channel < 2; ++channel) {
      for (int band = 0; band < kBandSlots; ++band) {
        last_[channel][band] = smaller(last_[channel][band], now_[channel][band]);
      }
      for (int band = bands; band < kBands; ++band) forget(channel, band);
    }
  }

 private:
  typedef float Levels[2][kBandSlots];
  static constexpr float kSteps[kMaxFineBits + 1] = {1,       0x1p-1f, 0x1p-2f, 0x1p-3f, 0x1p-4f,
                                                     0x1p-5f, 0x1p-6f, 0x1p-7f, 0x1p-8f};

  static FASTIO_INLINE float louder(const Levels& levels, int band) {
    return larger(levels[0][band], levels[1][band]);
  }

  // Cheaper codes, for when the frame is nearly used up.
  static FASTIO_INLINE int read_last_residual(RangeDecoder& in) {
    if (in.bits_left() < 2) return in.bits_left() < 1 || in.flag(1) ? -1 : 0;
    const int symbol = in.symbol(kSmallResidualChances, 4);
    return symbol == 2 ? 1 : -symbol;
  }

  FASTIO_INLINE void forget(int channel, int band) {
    now_[channel][band] = 0;
    last_[channel][band] = before_last_[channel][band] = kSilentEnergy;
  }

  Levels now_, last_, before_last_;
};

}  // namespace
}  // namespace fastio::celt
