#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "core/cpu/simd.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {

using geometry::Bounds;

/// A family of unbounded grids, one for each *tier* of sizes, so that tiny, large and thin boxes each have cells that
/// fit them. From one tier to the next, cells become eight times as wide or as tall.
///
/// Suppose that two boxes must share a part s of their widths and heights to matter to each other. If both are shrunk
/// about their centres to 1 - s of their size, these *cores* still meet, and so have a cell in common in every grid.
template <typename T>
class Grid {
 public:
  struct Tier {
    bool operator==(const Tier&) const = default;

    int32_t x, y;
  };

  struct Cells {
    int64_t count() const { return int64_t{right - left + 1} * (bottom - top + 1); }

    int32_t left, top, right, bottom;  // inclusive
  };

  Grid() = default;

  /// `sample` holds some of the boxes. The usual ones among them get the middle of a tier.
  Grid(const std::vector<Bounds<T>>& sample, double least_shared) {
    constexpr double kRoundingMargin = 1e-3;
    constexpr T kLargeCoresPerCell = 2;
    shared_ = T(std::clamp(least_shared - kRoundingMargin, 0.0, 0.9));
    std::vector<T> sides;
    for (const Bounds<T>& box : sample) {
      if (can_place(box)) sides.push_back(std::max(box.x2 - box.x1, box.y2 - box.y1));
    }
    if (sides.empty()) return;
    const auto large = sides.begin() + std::ssize(sides) * 3 / 4;
    std::ranges::nth_element(sides, large);
    per_longest_side_ = 1 / (kLargeCoresPerCell * *large);
    T cells_per_unit = per_longest_side_ / (1 - shared_) * T(1 << 3 * kUsualTier);
    for (T& density : cells_per_unit_) density = std::exchange(cells_per_unit, cells_per_unit / 8);
  }

  /// With a smaller area, underflow makes the computed overlap so coarse that the cores need not meet.
  static bool can_place(const Bounds<T>& box) {
    constexpr T kSmallestArea = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
    const T area = (box.x2 - box.x1) * (box.y2 - box.y1);
    return area >= kSmallestArea && area <= std::numeric_limits<T>::max() && box.x2 > box.x1;
  }

  /// The first tier whose cells are as large as the box's core. Only a thin box gets cells that are not square.
  FOVEAL_INLINE Tier tier_of(T width, T height) const {
    const int32_t longer = tier_along(std::max(width, height));
    return {4 * width < height ? tier_along(width) : longer, 4 * height < width ? tier_along(height) : longer};
  }

  /// Whether a box of this size can share enough with one whose size lies between `least` and `most`.
  FOVEAL_INLINE bool can_match(T size, T least, T most) const {
    return shared_ * size <= most && shared_ * least <= size;
  }

  FOVEAL_INLINE Cells cells_of(const Bounds<T>& box, Tier tier) const {
    const T dx = (box.x2 - box.x1) * shared_ / 2, dy = (box.y2 - box.y1) * shared_ / 2;
    return {cell_of(box.x1 + dx, tier.x), cell_of(box.y1 + dy, tier.y), cell_of(box.x2 - dx, tier.x),
            cell_of(box.y2 - dy, tier.y)};
  }

 private:
  static constexpr int kTiers = 13, kUsualTier = 6;

  FOVEAL_INLINE int32_t tier_along(T side) const {
    const auto exponent = int32_t(std::bit_cast<uint32_t>(float(side * per_longest_side_)) >> 23 & 0xFF) - 127;
    return std::clamp(exponent + 3 * kUsualTier + 3, 0, 3 * kTiers - 1) / 3;
  }

  /// Any function that never falls would be correct here.
  FOVEAL_INLINE int32_t cell_of(T position, int32_t tier) const {
    constexpr T kFarthest = 1 << 29;
    return int32_t(geometry::lesser(kFarthest, geometry::greater(-kFarthest, position * cells_per_unit_[tier])));
  }

  T shared_ = 0, per_longest_side_ = 0, cells_per_unit_[kTiers] = {};
};

}  // namespace foveal::cpu::FOVEAL_ISA
