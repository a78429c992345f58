// Spectral lines to subband samples: alias reduction, inverse MDCT, windows and overlap.
#pragma once

#include "audio/mp3/huffman.h"

namespace fastio::mp3 {
namespace {

// What the last granule of a tile leaves for the first of the next.
struct Overlap {
  int subbands;  // the higher ones are zero
  float samples[kSubbands][kSlots];
};

// Each lane's coefficients for a run of subbands. Those of the other kind of block are zero.
struct Windows {
  bool has_short;
  Vec alias_cos[8], alias_sin[8];  // at the subband's lower edge
  Vec longs[2][2 * kSlots];        // for even and odd subbands, whose odd slots change sign
  Vec shorts[12];
};

void choose_windows(const Tables& tables, const Channel& channel, bool is_base, Windows& windows) {
  const IntVec types = FASTIO_OF_EACH(is_base && granule.has_long_base ? 0 : granule.block_type);
  const IntVec is_short = types == kShortType, is_start = types == 1, is_stop = types == 3;
  windows.has_short = any(is_short);
  for (int i = 0; i < 8; ++i) {
    windows.alias_cos[i] = is_short ? splat(1) : splat(tables.alias_butterflies[i].cos);
    windows.alias_sin[i] = keep_where(~is_short, splat(tables.alias_butterflies[i].sin));
  }
  for (int i = 0; i < 2 * kSlots; ++i) {
    const Vec plain = splat(tables.long_windows[0][i]);
    const Vec window = i < kSlots ? (is_stop ? splat(tables.long_windows[3][i]) : plain)
                                  : (is_start ? splat(tables.long_windows[1][i]) : plain);
    // All but the first quarter of the inverse MDCT is the DCT-IV negated.
    const Vec with_sign = keep_where(~is_short, i < 9 ? window : -window);
    windows.longs[0][i] = with_sign;
    windows.longs[1][i] = i % 2 ? -with_sign : with_sign;
  }
  for (int i = 0; i < 12; ++i) {
    windows.shorts[i] = keep_where(is_short, splat(tables.short_window[i] * (i < 3 ? 1 : -1)));
  }
}

// Which value of an n-point DCT-IV is sample i of the inverse MDCT.
FASTIO_INLINE constexpr int unfolded(int i, int n) {
  return i < n / 2 ? n / 2 + i : i < 3 * n / 2 ? 3 * n / 2 - 1 - i : i - 3 * n / 2;
}

FASTIO_INLINE void rotate_back(Vec& re, Vec& im, Rotation by) {
  const Vec new_re = re * by.cos + im * by.sin;
  im = im * by.cos - re * by.sin;
  re = new_re;
}

FASTIO_INLINE void dft3(Vec* re, Vec* im, int stride) {
  constexpr float kSin = 0.86602540378f;
  const int b = stride, c = 2 * stride;
  const Vec sum_re = re[b] + re[c], sum_im = im[b] + im[c];
  const Vec gap_re = re[b] - re[c], gap_im = im[b] - im[c];
  const Vec middle_re = re[0] - sum_re * 0.5f, middle_im = im[0] - sum_im * 0.5f;
  re[0] += sum_re, im[0] += sum_im;
  re[b] = middle_re + gap_im * kSin, im[b] = middle_im - gap_re * kSin;
  re[c] = middle_re - gap_im * kSin, im[c] = middle_im + gap_re * kSin;
}

// The DCT-IV of 18 points, by a complex FFT of 9.
FASTIO_INLINE void transform_long(const Tables& tables, const Vec* in, Vec (&out)[kSlots]) {
  constexpr Rotation kNinths[] = {{1, 0},
                                  {0.76604444312f, 0.64278760969f},
                                  {0.17364817767f, 0.98480775301f},
                                  {-0.5f, 0.86602540378f},
                                  {-0.93969262079f, 0.34202014333f}};
  Vec re[9], im[9];
  FASTIO_UNROLL
  for (int column = 0; column < 3; ++column) {
    FASTIO_UNROLL
    for (int i = column; i < 9; i += 3) {
      re[i] = in[2 * i], im[i] = in[17 - 2 * i];
      rotate_back(re[i], im[i], tables.before_fft[i]);
    }
    dft3(re + column, im + column, 3);
  }
  FASTIO_UNROLL
  for (int row = 0; row < 3; ++row) {
    FASTIO_UNROLL
    for (int column = 1; column < 3; ++column) {
      if (row) rotate_back(re[3 * row + column], im[3 * row + column], kNinths[row * column]);
    }
    dft3(re + 3 * row, im + 3 * row, 1);
    FASTIO_UNROLL
    for (int column = 0; column < 3; ++column) {
      const int at = 3 * row + column, bin = row + 3 * column;
      if (bin) rotate_back(re[at], im[at], tables.after_fft[bin]);
      out[2 * bin] = re[at], out[17 - 2 * bin] = -im[at];
    }
  }
}

// Samples 6 to 29 of the three short windows together; the others are zero.
FASTIO_NOINLINE void transform_short(const Tables& tables, const Windows& windows, const Vec* in,
                                     bool is_odd, Vec (&out)[24]) {
  FASTIO_UNROLL
  for (int window = 0; window < 3; ++window) {
    Vec folded[6];
    FASTIO_UNROLL
    for (int i = 0; i < 6; ++i) {
      folded[i] = in[window] * tables.short_cosines[i][0];
      FASTIO_UNROLL
      for (int k = 1; k < 6; ++k) folded[i] += in[3 * k + window] * tables.short_cosines[i][k];
    }
    FASTIO_UNROLL
    for (int i = 0; i < 12; ++i) {
      const Vec sample = folded[unfolded(i, 6)] * windows.shorts[i];
      out[6 * window + i] = window && i < 6 ? out[6 * window + i] + sample : sample;
    }
  }
  for (int i = 1; is_odd && i < 24; i += 2) out[i] = -out[i];
}

FASTIO_INLINE void reduce_aliases(const Windows& windows, Vec* edge) {
  FASTIO_UNROLL
  for (int i = 0; i < 8; ++i) {
    const Vec below = edge[-1 - i], above = edge[i];
    edge[-1 - i] = below * windows.alias_cos[i] - above * windows.alias_sin[i];
    edge[i] = above * windows.alias_cos[i] + below * windows.alias_sin[i];
  }
}

// Turns the lines of subbands `first` to `end` into their samples, in place.
FASTIO_NOINLINE void transform_subbands(const Tables& tables, const Windows& windows, int first,
                                        int end, Vec* __restrict lines,
                                        Overlap& __restrict overlap) {
  for (int subband = first; subband < end; ++subband) {
    Vec* const samples = lines + subband * kSlots;
    const Vec* const window = windows.longs[subband % 2];
    float* const carries = overlap.samples[subband];
    Vec folded[kSlots], shorts[24];
    if (windows.has_short) transform_short(tables, windows, samples, subband % 2, shorts);
    transform_long(tables, samples, folded);
    FASTIO_UNROLL_ALL
    for (int i = 0; i < kSlots; ++i) {
      Vec tail = folded[unfolded(kSlots + i, kSlots)] * window[kSlots + i];
      if (i < 12 && windows.has_short) tail += shorts[12 + i];
      samples[i] = folded[unfolded(i, kSlots)] * window[i] + from_previous_lane(tail, carries[i]);
    }
    if (!windows.has_short) continue;
    for (int i = 6; i < kSlots; ++i) samples[i] += shorts[i - 6];
  }
}

// Puts the lines of a short block in the order of their frequencies. `lines` ends a band.
void reorder_lane(const Bands& bands, int lane, int lines, Spectrum& spectrum) {
  float column[kGranuleSamples];
  for (int i = 0; i < lines; ++i) column[bands.places[i]] = spectrum.lines[i][lane];
  for (int i = 0; i < lines; ++i) spectrum.lines[i][lane] = column[i];
}

// The first line at or after `line` that starts all three windows of a short band.
FASTIO_INLINE int short_band_end(const Bands* bands, int line) {
  int band = 0;
  while (bands[kShort].edges[band] < line) band += 3;
  return bands[kShort].edges[band];
}

FASTIO_INLINE void clear_lines(int first, int end, Spectrum& spectrum) {
  for (int i = first; i < end; ++i) spectrum.lines[i] = Vec{};
}

// The first `coded` subbands hold lines. Returns how many hold samples after, at most `kept`.
int to_subband_samples(const Tables& tables, const Bands* bands, const Channel& channel, int coded,
                       int kept, Spectrum& spectrum, Overlap& overlap) {
  int lines = coded * kSlots;
  bool has_long_base = false;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Granule& granule = channel.granules[lane];
    has_long_base |= granule.has_long_base;
    if (granule.kind == kLong) continue;
    const int end = short_band_end(bands, coded * kSlots);
    clear_lines(lines, end, spectrum);
    reorder_lane(bands[granule.kind], lane, lines = end, spectrum);
  }
  // Alias reduction spreads a line over eight of the next subband's.
  const int sounding = smaller(lines ? (lines + 8 + kSlots - 1) / kSlots : 0, kept);
  const int count = smaller(larger(sounding, overlap.subbands), kept);
  const int edges = smaller(count + 1, kSubbands);
  clear_lines(lines, edges * kSlots, spectrum);

  Windows base, rest;
  const int base_count = has_long_base ? bands[kShort].edges[9] / kSlots : 0;
  if (has_long_base) choose_windows(tables, channel, true, base);
  choose_windows(tables, channel, false, rest);
  for (int subband = 1; subband < edges; ++subband) {
    reduce_aliases(subband < base_count ? base : rest, spectrum.lines + subband * kSlots);
  }
  transform_subbands(tables, base, 0, smaller(base_count, count), spectrum.lines, overlap);
  transform_subbands(tables, rest, base_count, count, spectrum.lines, overlap);
  for (int subband = count; subband < overlap.subbands; ++subband) {
    for (float& sample : overlap.samples[subband]) sample = 0;
  }
  overlap.subbands = sounding;
  return count;
}

}  // namespace
}  // namespace fastio::mp3
