// A tile from its frames to its samples. Channels are mixed while they are still spectra, so that
// one channel out costs one inverse MDCT and one synthesis.
#pragma once

#include "audio/mp3/hybrid.h"
#include "audio/mp3/intensity.h"
#include "audio/mp3/synthesis.h"
#include "audio/reader.h"

namespace fastio::mp3 {
namespace {

struct State {
  struct Memory {
    Overlap overlaps[2];
    SynthesisHistory histories[2];
  } memory;
  Channel channels[2];
  Spectrum spectra[2];
  SynthesisWork work;
};

void reset(void* state) {
  __builtin_memset(&static_cast<State*>(state)->memory, 0, sizeof(State::Memory));
}

FASTIO_INLINE const Frame& frame_of(const Tile& tile, int lane) {
  return tile.frames[is_mpeg1(tile.format) ? lane / 2 : lane];
}

// Decodes the lines that the first `kept` subbands need. Returns how many subbands it filled.
int read_spectrum(const Tables& tables, const Tile& tile, int c, int kept, State& state) {
  Channel& channel = state.channels[c];
  Spectrum& spectrum = state.spectra[c];
  const Bands* const bands = tables.bands[tile.format.rate_index];
  __builtin_memset(channel.factors, 0, sizeof channel.factors);
  bool has_short = false;
  for (int lane = 0; lane < kLanes; ++lane) {
    read_factors(tile, c == 1 && frame_of(tile, lane).has_intensity, channel, lane);
    has_short |= channel.granules[lane].kind != kLong;
  }
  const int needed = has_short ? short_band_end(bands, kept * kSlots) / kSlots + 2 : kept + 1;
  const int coded =
      find_codes(tables, tile.main_data, channel, smaller(needed, kSubbands), spectrum);
  requantize(tables, bands[kLong], channel, coded, spectrum);
  for (int lane = 0; has_short && lane < kLanes; ++lane) {
    const BlockKind kind = channel.granules[lane].kind;
    if (kind != kLong) scale_short_lane(bands[kind], channel, lane, coded * kSlots, spectrum);
  }
  return coded;
}

// How much of each coded channel goes into each of the two spectra that are transformed.
struct Mix {
  Vec weights[2][2];
};

// The mean needs both spectra only in lanes whose channels differ in their windows.
Mix choose_mix(const Tile& tile, const Channel* channels) {
  Mix mix;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Frame& frame = frame_of(tile, lane);
    const Granule &left = channels[0].granules[lane], &right = channels[1].granules[lane];
    const bool can_merge =
        left.block_type == right.block_type && left.has_long_base == right.has_long_base;
    const bool is_rotated = frame.has_mid_side && !frame.has_intensity;
    for (int c = 0; c < 2; ++c) {
      float parts[2] = {is_rotated ? kRootHalf : 1 - c, is_rotated ? (1 - 2 * c) * kRootHalf : c};
      if (tile.channel >= 0) parts[1 - tile.channel] = 0;
      if (tile.channel == kChannelMean) parts[0] /= 2, parts[1] /= 2;
      if (tile.channel == kChannelMean && can_merge) parts[0] += parts[1], parts[1] = 0;
      mix.weights[0][c][lane] = parts[0], mix.weights[1][c][lane] = parts[1];
    }
  }
  return mix;
}

void decode_stereo(const Tables& tables, const Tile& tile, State& state) {
  const Bands* const bands = tables.bands[tile.format.rate_index];
  Spectrum* const spectra = state.spectra;
  const Mix mix = choose_mix(tile, state.channels);
  bool has_intensity = false;
  for (int lane = 0; lane < kLanes; ++lane) has_intensity |= frame_of(tile, lane).has_intensity;

  // The mean of mid and side never reads the side. Intensity starts above the last of all lines.
  int filled[2] = {};
  for (int c = 0; c < 2; ++c) {
    if (has_intensity || any((mix.weights[0][c] != 0) | (mix.weights[1][c] != 0))) {
      filled[c] = read_spectrum(tables, tile, c, has_intensity ? kSubbands : tile.subbands, state);
    }
  }
  const int coded = larger(filled[0], filled[1]), lines = coded * kSlots;
  for (int c = 0; c < 2; ++c) clear_lines(filled[c] * kSlots, lines, spectra[c]);
  for (int lane = 0; has_intensity && lane < kLanes; ++lane) {
    const Frame& frame = frame_of(tile, lane);
    if (!frame.has_intensity) continue;
    undo_intensity(tables, tile.format, frame.has_mid_side, state.channels[1], lane, lines,
                   spectra);
  }
  for (int i = 0; i < lines; ++i) {
    const Vec first = spectra[0].lines[i], second = spectra[1].lines[i];
    spectra[0].lines[i] = first * mix.weights[0][0] + second * mix.weights[0][1];
    spectra[1].lines[i] = first * mix.weights[1][0] + second * mix.weights[1][1];
  }

  int sounding[2] = {};
  for (int c = 0; c < 2; ++c) {
    const bool is_used = any((mix.weights[c][0] != 0) | (mix.weights[c][1] != 0));
    Overlap& overlap = state.memory.overlaps[c];
    if (!is_used && overlap.subbands == 0) continue;
    sounding[c] = to_subband_samples(tables, bands, state.channels[c], is_used ? coded : 0,
                                     tile.subbands, spectra[c], overlap);
  }
  if (tile.channel != kAllChannels) {
    clear_lines(sounding[0] * kSlots, sounding[1] * kSlots, spectra[0]);
    for (int i = 0; i < sounding[1] * kSlots; ++i) spectra[0].lines[i] += spectra[1].lines[i];
    sounding[0] = larger(sounding[0], sounding[1]);
  }
  for (int c = 0; c < (tile.channel == kAllChannels ? 2 : 1); ++c) {
    synthesize(tables, spectra[c].lines, sounding[c], tile.subbands, state.memory.histories[c],
               state.work, tile.out[c]);
  }
}

void decode_mono(const Tables& tables, const Tile& tile, State& state) {
  Spectrum& spectrum = state.spectra[0];
  const int coded = read_spectrum(tables, tile, 0, tile.subbands, state);
  const int sounding =
      to_subband_samples(tables, tables.bands[tile.format.rate_index], state.channels[0], coded,
                         tile.subbands, spectrum, state.memory.overlaps[0]);
  synthesize(tables, spectrum.lines, sounding, tile.subbands, state.memory.histories[0], state.work,
             tile.out[0]);
}

int decode(const Tables& tables, const Tile& tile, void* memory) {
  State& state = *static_cast<State*>(memory);
  const Format format = tile.format;
  const auto read = is_mpeg1(format) ? read_side_info<true> : read_side_info<false>;
  for (int frame = 0, lane = 0; lane < kLanes; ++frame, lane += 1 + is_mpeg1(format)) {
    const Bands* const bands = tables.bands[format.rate_index];
    if (!read(tile.frames[frame], format.channels, bands, state.channels, lane)) return frame;
  }
  (format.channels == 1 ? decode_mono : decode_stereo)(tables, tile, state);
  return -1;
}

constexpr Kernel kThisKernel{kLanes, sizeof(State), reset, decode};

}  // namespace
}  // namespace fastio::mp3
