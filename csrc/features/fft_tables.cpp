#include "features/fft_tables.h"

#include <algorithm>
#include <cmath>

namespace fastio {
namespace {

// Blocks are finished about this many points at a time, which then stay in the L1 cache.
constexpr int kPointsAtOnce = 128;

// A load that straddles two fresh stores stalls until they retire.
constexpr int kColumnsOfSlack = 1;

int lanes_of(int width_index) { return 4 << width_index; }

template <typename Real>
Twiddle<Real> root_of_unity(int64_t numerator, int64_t denominator) {
  const double angle = -2 * M_PI * static_cast<double>(numerator % denominator) / denominator;
  return {static_cast<Real>(std::cos(angle)), static_cast<Real>(std::sin(angle))};
}

int smallest_odd_factor(int number) {
  for (int factor = 3; factor <= number; factor += 2) {
    if (number % factor == 0) return factor;
  }
  return 1;
}

// The columns must be even or one, since the middle bins' remainder is folded in half.
int real_radix(int length) {
  for (const int radix : {16, 10, 8, 4, 2}) {
    if (length == radix || length % (2 * radix) == 0) return radix;
  }
  return smallest_odd_factor(length);
}

// Only a power of two can finish a block, and the largest is kept for that.
int complex_radix(int points) {
  if (const int odd = smallest_odd_factor(points); odd > 1) return odd;
  if (points <= 8) return points;
  return __builtin_ctz(points) % 3 ? 4 : 8;
}

FixedShape fixed_shape(const SpectrumSettings& settings) {
  const auto is = [&](int n_fft, int window_length, int hop_length) {
    return settings.n_fft == n_fft && settings.window_length == window_length &&
           settings.hop_length == hop_length && !prepares_frames(settings);
  };
  if (is(400, 400, 160)) return FixedShape::k400Hop160;
  if (is(512, 400, 160)) return FixedShape::k512Window400Hop160;
  return is(1024, 1024, 256) ? FixedShape::k1024Hop256 : FixedShape::kNone;
}

}  // namespace

bool prepares_frames(const SpectrumSettings& settings) {
  return settings.remove_dc || settings.frame_preemphasis != 0 || settings.measure_energy;
}

template <typename Real>
FftTables<Real>::FftTables(const SpectrumSettings& settings, const double* window)
    : shape_(fixed_shape(settings)), n_fft_(settings.n_fft) {
  std::vector<Block> blocks = add_real_passes();
  plan_rows(settings);
  add_taps(settings, window);
  // From the last, which the real passes have just written.
  while (!blocks.empty()) {
    std::vector<Block> together;
    for (int points = 0; !blocks.empty() && points < kPointsAtOnce; blocks.pop_back()) {
      points += together.emplace_back(blocks.back()).points;
    }
    add_complex_passes(together);
  }
}

template <typename Real>
auto FftTables<Real>::add_real_passes() -> std::vector<Block> {
  std::vector<Block> blocks;
  for (int length = n_fft_; length > 1;) {
    const int radix = real_radix(length), columns = length / radix, bin_step = n_fft_ / length;
    const auto slot_of = [&](int k) { return slot_count_ + k * (columns + 1); };
    real_passes_.push_back({radix, columns, slot_count_, add_roots(radix)});
    for (int k = 1; 2 * k < radix; ++k) blocks.push_back({slot_of(k), columns, k * bin_step});
    if (columns == 1) {
      blocks.push_back({slot_of(0), 1, 0});
      blocks.push_back({slot_of(radix / 2), 1, n_fft_ / 2});
    } else if (radix % 2 == 0) {
      // Folding takes z^(columns / 2) to be i.
      blocks.push_back({slot_of(radix / 2), columns / 2, 3 * bin_step * radix / 2});
    }
    slot_count_ = slot_of(radix / 2 + 1);
    length = columns;
  }
  return blocks;
}

// Blocks of equal length share a pass.
template <typename Real>
void FftTables<Real>::add_complex_passes(std::vector<Block> blocks) {
  while (!blocks.empty()) {
    std::stable_sort(blocks.begin(), blocks.end(),
                     [](Block a, Block b) { return a.points < b.points; });
    const auto longest = std::find_if(blocks.begin(), blocks.end(),
                                      [&](Block b) { return b.points == blocks.back().points; });
    const std::vector<Block> parts = add_complex_pass({longest, blocks.end()});
    blocks.erase(longest, blocks.end());
    blocks.insert(blocks.end(), parts.begin(), parts.end());
  }
}

// Returns the blocks that are left to finish.
template <typename Real>
auto FftTables<Real>::add_complex_pass(const std::vector<Block>& blocks) -> std::vector<Block> {
  const int points = blocks[0].points, radix = complex_radix(points), stride = points / radix;
  const bool finishes = stride == 1 && smallest_odd_factor(radix) == 1;
  std::vector<int>&slots = indices_.emplace_back(), &bins = indices_.emplace_back();
  std::vector<Twiddle<Real>>& twiddles = twiddles_.emplace_back();
  std::vector<Block> parts;
  for (const Block& block : blocks) {
    slots.push_back(block.first_slot);
    // A lone bin may lie past the middle, and its mirror image has the same power.
    if (finishes) bins.push_back(std::min(block.first_bin, n_fft_ - block.first_bin));
    for (int q = 0; q < radix; ++q) {
      if (q) twiddles.push_back(root_of_unity<Real>(int64_t{block.first_bin} * stride * q, n_fft_));
      const int bin = block.first_bin + n_fft_ / points * q;
      if (!finishes) parts.push_back({block.first_slot + q * stride, stride, bin});
    }
  }
  complex_passes_.push_back({radix, stride, static_cast<int>(blocks.size()), slots.data(),
                             twiddles.data(), add_roots(radix), finishes ? bins.data() : nullptr});
  return parts;
}

template <typename Real>
void FftTables<Real>::plan_rows(const SpectrumSettings& settings) {
  const int hop = settings.hop_length, length = settings.window_length;
  rows_.count = (std::min(hop, length) + 3) / 4 * 4;
  for (int width = 0; width < kVectorWidths; ++width) {
    rows_.vectors[width] = 1 + ((length - 1) / hop + lanes_of(width) - 1) / lanes_of(width);
  }
  const int quads = rows_.count / 4, columns = real_passes_[0].columns;
  std::vector<int>& order = indices_.emplace_back();
  std::vector<bool> is_ordered(quads);
  for (int column = 0; column < columns; ++column) {
    for (int sample = column; sample < length; sample += columns) {
      const int quad = sample % hop / 4;
      if (!is_ordered[quad]) order.push_back(4 * quad);
      is_ordered[quad] = true;
    }
    const int ahead = static_cast<int>(order.size()) - column + kColumnsOfSlack;
    rows_.quads_ahead = std::max(rows_.quads_ahead, std::min(ahead, quads));
  }
  if (prepares_frames(settings) || settings.wide_fft) rows_.quads_ahead = quads;
  rows_.quad_order = order.data();
}

template <typename Real>
void FftTables<Real>::add_taps(const SpectrumSettings& settings, const double* window) {
  const RealPass<Real>& pass = real_passes_[0];
  const int hop = settings.hop_length;
  for (int width = 0; width < kVectorWidths; ++width) {
    const int lanes = lanes_of(width), row_floats = rows_.vectors[width] * lanes;
    for (int column = 0; column < pass.columns; ++column) {
      for (int sample = column; sample < n_fft_; sample += pass.columns) {
        const int offset =
            prepares_frames(settings) ? sample * lanes : sample % hop * row_floats + sample / hop;
        const bool is_inside = sample < settings.window_length;
        taps_[width].push_back(is_inside ? Tap<Real>{offset, Real(window[sample])} : Tap<Real>{});
      }
    }
  }
}

template <typename Real>
const Twiddle<Real>* FftTables<Real>::add_roots(int radix) {
  largest_radix_ = std::max(largest_radix_, radix);
  std::vector<Twiddle<Real>>& roots = twiddles_.emplace_back();
  for (int q = 0; q < radix; ++q) roots.push_back(root_of_unity<Real>(q, radix));
  return roots.data();
}

template <typename Real>
FftPlan<Real> FftTables<Real>::plan() const {
  return {shape_,
          n_fft_,
          slot_count_ + largest_radix_,
          largest_radix_,
          {taps_[0].data(), taps_[1].data(), taps_[2].data()},
          static_cast<int>(real_passes_.size()),
          static_cast<int>(complex_passes_.size()),
          real_passes_.data(),
          complex_passes_.data()};
}

template class FftTables<float>;
template class FftTables<double>;

}  // namespace fastio
