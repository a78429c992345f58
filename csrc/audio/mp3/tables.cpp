#include "audio/mp3/tables.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "audio/mp3/standard.h"

namespace fastio::mp3 {
namespace {

using namespace standard;

struct Code {
  uint32_t bits;  // at the top
  int length;
  int32_t entry;
};

// `later_signs` are those of a quadruple's second half.
int32_t entry_of(int x, int y, int linbits, int later_signs = 0) {
  const int sign_of_x = later_signs + (y != 0) + (y == 15 ? linbits : 0);
  return x << entry::kX | y << entry::kY | sign_of_x << entry::kSignOfX |
         later_signs << entry::kSignOfY | linbits << entry::kLinbits;
}

std::vector<Code> pair_codes(int table) {
  if (kFirstCodes[table] < 0) return {{0, 0, 0}};
  std::vector<Code> codes;
  const int linbits = kLinbits[table];
  uint32_t bits = 0;
  do {
    const int packed = kPairCodes[kFirstCodes[table] + codes.size()];
    const int length = packed >> 8, x = packed >> 4 & 15, y = packed & 15;
    const int total = length + (x != 0) + (y != 0) + linbits * ((x == 15) + (y == 15));
    codes.push_back({bits, length, entry_of(x, y, linbits) | total});
    bits += 1u << (32 - length);
  } while (bits != 0);
  return codes;
}

std::vector<Code> quad_codes(int table, int half) {
  std::vector<Code> codes;
  for (int values = 0; values < 16; ++values) {
    const int length = table ? 4 : kQuadLengths[values];
    const uint32_t code = table ? 15 - values : kQuadCodes[values];
    const int32_t first = entry_of(values >> 3, values >> 2 & 1, 0, __builtin_popcount(values & 3));
    const int32_t second =
        entry_of(values >> 1 & 1, values & 1, 0) | (length + __builtin_popcount(values));
    codes.push_back({code << (32 - length), length, half ? second : first});
  }
  return codes;
}

// Fills the entries of every `width` bits after the first `skipped` that start like `code`.
void spread(const Code& code, int skipped, int width, int32_t* table) {
  const int free_bits = std::min(width, skipped + width - code.length);
  std::fill_n(table + (code.bits << skipped >> (32 - width)), 1 << free_bits, code.entry);
}

// Returns the new table's selector.
int32_t add_table(const std::vector<Code>& codes, std::vector<int32_t>& entries) {
  int width = 1;
  for (const Code& code : codes) width = std::clamp(code.length, width, kLookupBits);
  const int selector = entries.size() + ((64 - width - entries.size()) & 63);
  entries.resize(selector + (1 << width));

  std::vector<int> linked_widths(1 << width);
  const auto index_of = [&](const Code& code) { return code.bits >> (32 - width); };
  for (const Code& code : codes) {
    if (code.length <= width && (code.entry & 0xFF) <= kMaxDirectBits) continue;
    const int first = index_of(code), count = 1 << std::max(0, width - code.length);
    for (int index = first; index < first + count; ++index) {
      linked_widths[index] = std::max({linked_widths[index], code.length - width, 1});
    }
  }
  for (const Code& code : codes) {
    const int linked_width = linked_widths[index_of(code)];
    if (linked_width == 0) {
      spread(code, 0, width, &entries[selector]);
      continue;
    }
    if (entries[selector + index_of(code)] == 0) {
      const int32_t link = 1u << entry::kLink | entries.size() << 8 | (64 - linked_width);
      spread({code.bits, std::min(code.length, width), link}, 0, width, &entries[selector]);
      entries.resize(entries.size() + (1 << linked_width));
    }
    const int offset = entries[selector + index_of(code)] >> 8 & 0xFFFFF;
    spread(code, width, linked_width, &entries[offset]);
  }
  return selector;
}

void fill_bands(int rate_index, BlockKind kind, Bands& bands) {
  const uint8_t *longs = kLongWidths[rate_index], *shorts = kShortWidths[rate_index];
  const int first_short = kind == kLong ? 13 : kind == kMixed ? 3 : 0;
  int long_lines = 0, line = 0;
  for (int band = 0; band < first_short; ++band) long_lines += 3 * shorts[band];
  while (line < long_lines) {
    line += longs[bands.count];
    bands.edges[++bands.count] = line;
  }
  bands.long_count = bands.count;
  for (int i = 0; i < long_lines; ++i) bands.places[i] = i;
  for (int band = first_short; band < 13; ++band) {
    const int start = line;
    for (int window = 0; window < 3; ++window) {
      for (int i = 0; i < shorts[band]; ++i) bands.places[line++] = start + 3 * i + window;
      bands.edges[++bands.count] = line;
    }
  }
}

Rotation rotation(double angle) { return {float(std::cos(angle)), float(std::sin(angle))}; }

void fill_hybrid(Tables& t) {
  for (int i = 0; i < 8; ++i) t.alias_butterflies[i] = rotation(std::atan(kAliasCoefficients[i]));
  for (int i = 0; i < 9; ++i) {
    t.before_fft[i] = rotation(M_PI * (4 * i + 1) / 72);
    t.after_fft[i] = rotation(M_PI * i / 18);
  }
  for (int i = 0; i < 12; ++i) t.short_window[i] = std::sin(M_PI / 12 * (i + 0.5));
  for (int i = 0; i < 36; ++i) {
    const float sine = t.long_windows[0][i] = std::sin(M_PI / 36 * (i + 0.5));
    const float start = i < 18 ? sine : i < 24 ? 1 : i < 30 ? t.short_window[i - 18] : 0;
    t.long_windows[1][i] = t.long_windows[3][35 - i] = start;
    t.short_cosines[i / 6][i % 6] = std::cos(M_PI / 6 * (i / 6 + 0.5) * (i % 6 + 0.5));
  }
}

void fill_synthesis(Tables& t) {
  for (int half = 1; half <= 16; half *= 2) {
    for (int i = 0; i < half; ++i) {
      t.dct_factors[half + i] = 0.5 / std::cos(M_PI * (i + 0.5) / (2 * half));
    }
  }
  const auto window = [](int i) {
    return kLowPass[std::min(i, 512 - i)] / (i / 64 % 2 ? -65536.0f : 65536.0f);
  };
  // The signs are those with which the standard's vector of 64 repeats the transform's 32 values.
  for (int tap = 0; tap < 16; ++tap) {
    const int sign = tap % 2 ? -1 : 1;
    t.first_taps[tap] = sign * window(32 * tap);
    for (int j = 0; j < 16; ++j) {
      t.rising_taps[tap][j] = sign * window(32 * tap + j + 1);
      t.falling_taps[tap][j] = -window(32 * tap + 31 - j);
    }
  }
}

const Tables* make_tables() {
  // Never freed, since worker threads may still be decoding while the process exits.
  static Tables t;
  static auto& entries = *new std::vector<int32_t>;
  for (int i = 0; i < 32; ++i) t.pair_selectors[i] = add_table(pair_codes(i), entries);
  for (int i = 0; i < 4; ++i) {
    t.quad_selectors[i / 2][i % 2] = add_table(quad_codes(i / 2, i % 2), entries);
  }
  t.entries = entries.data();
  for (int rate_index = 0; rate_index < 9; ++rate_index) {
    for (BlockKind kind : {kLong, kShort, kMixed}) {
      fill_bands(rate_index, kind, t.bands[rate_index][kind]);
    }
  }
  for (int i = 0; i <= kMaxMagnitude; ++i) t.magnitudes[i] = i * std::cbrt(double(i));
  for (int i = 0; i < 7; ++i) {
    const double angle = M_PI / 12 * i;
    t.intensity_shares[i] = std::sin(angle) / (std::sin(angle) + std::cos(angle));
  }
  fill_hybrid(t);
  fill_synthesis(t);
  return &t;
}

// Made while the library loads: a fork in the middle of a lazy start would hang the child.
const Tables* const made = make_tables();

}  // namespace

const Tables& tables() { return *made; }

}  // namespace fastio::mp3
