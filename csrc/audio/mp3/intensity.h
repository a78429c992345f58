// Intensity stereo: above the right channel's last line, the left one holds the sum of both.
#pragma once

#include "audio/mp3/huffman.h"

namespace fastio::mp3 {
namespace {

constexpr float kRootHalf = 0.70710678119f;

// Leaves one lane's `lines` as left and right, with any mid and side undone as well.
void undo_intensity(const Tables& tables, Format format, bool has_mid_side, const Channel& right,
                    int lane, int lines, Spectrum* spectra) {
  const Granule& granule = right.granules[lane];
  const Bands& bands = tables.bands[format.rate_index][granule.kind];
  const auto end_of = [&](int band) { return smaller<int>(bands.edges[band + 1], lines); };

  int last_coded[3] = {-1, -1, -1};  // for each window
  for (int band = 0; band < bands.count; ++band) {
    for (int i = bands.edges[band]; i < end_of(band); ++i) {
      if (spectra[1].lines[i][lane] == 0) continue;
      if (band < bands.long_count) last_coded[0] = last_coded[1] = last_coded[2] = band;
      if (band >= bands.long_count) last_coded[(band - bands.long_count) % 3] = band;
    }
  }
  const int last_of_all = larger(last_coded[0], larger(last_coded[1], last_coded[2]));
  const int top_bands = granule.kind == kLong ? 1 : 3;
  for (int band = 0; band < bands.count; ++band) {
    const int last =
        band < bands.long_count ? last_of_all : last_coded[(band - bands.long_count) % 3];
    // The top band has no position of its own.
    const int source = band < bands.count - top_bands ? band : band - top_bands;
    const int position = right.factors[source][lane];
    const bool is_legal =
        is_mpeg1(format) ? position < 7 : !(right.full_factors[lane] >> source & 1);

    float to_left[2] = {1, 0}, to_right[2] = {0, 1};
    if (band > last && is_legal && is_mpeg1(format)) {
      to_left[0] = tables.intensity_shares[position];
      to_right[0] = tables.intensity_shares[6 - position];
    } else if (band > last && is_legal) {
      const int gain = -((position + 1) / 2 << granule.compress % 2);
      to_right[0] = 1;
      (position % 2 ? to_left : to_right)[0] = gain_factors(IntVec{} + gain)[0];
    } else if (has_mid_side) {
      to_left[0] = to_left[1] = to_right[0] = kRootHalf, to_right[1] = -kRootHalf;
    }
    for (int i = bands.edges[band]; i < end_of(band); ++i) {
      const float first = spectra[0].lines[i][lane], second = spectra[1].lines[i][lane];
      spectra[0].lines[i][lane] = to_left[0] * first + to_left[1] * second;
      spectra[1].lines[i][lane] = to_right[0] * first + to_right[1] * second;
    }
  }
}

}  // namespace
}  // namespace fastio::mp3
