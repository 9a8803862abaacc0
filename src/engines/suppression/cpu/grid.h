#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "core/cpu/simd.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A hierarchical spatial hash with one unbounded grid per size class, or *tier*, so that tiny, large and thin boxes
/// each get cells that fit them. From one tier to the next, cells become eight times as long on one axis.
///
/// Suppose that exceeding the IoU threshold requires two boxes to share a fraction s of each side. Shrink both about
/// their centres to 1 - s of their size. These *cores* still intersect, so they share a cell in every grid.
template <typename T, int kRank>
class Grid {
 public:
  using Bounds = geometry::Bounds<T, kRank>;
  /// Four bits for each axis.
  using Tier = uint32_t;

  /// A block of cells, with both ends included.
  struct Cells {
    FOVEAL_INLINE double count() const {
      double count = 1;
      for (int axis = 0; axis < kRank; ++axis) count *= last[axis] - first[axis] + 1;
      return count;
    }

    /// A multiplicative hash, which spreads neighbouring cells evenly over the 32-bit range.
    FOVEAL_INLINE uint32_t hash_of(int32_t x, int32_t y, int32_t z) const {
      // The R2 and R3 low-discrepancy constants (generalised golden ratios), in 0.32 fixed point.
      constexpr uint32_t kSteps[3] = {kRank == 2 ? 0xC13FA9A9U : 0xD1B54A33U, kRank == 2 ? 0x91E10DA5U : 0xABC98389U,
                                      kRank == 2 ? 0 : 0x8CB92BA7U};
      return tier * 0x9E3779B9U + uint32_t(z) * kSteps[2] + uint32_t(y) * kSteps[1] + uint32_t(x) * kSteps[0];
    }

    FOVEAL_INLINE uint32_t first_hash() const { return hash_of(first[0], first[1], first[kRank - 1]); }

    /// Calls `visit(hash)` for each cell until it returns true, and returns whether it did.
    template <typename Visit>
    FOVEAL_INLINE bool any(const Visit& visit) const {
      for (int32_t z = kRank == 3 ? first[kRank - 1] : 0; z <= (kRank == 3 ? last[kRank - 1] : 0); ++z) {
        for (int32_t y = first[1]; y <= last[1]; ++y) {
          for (int32_t x = first[0]; x <= last[0]; ++x) {
            if (visit(hash_of(x, y, z))) return true;
          }
        }
      }
      return false;
    }

    Tier tier;
    int32_t first[kRank], last[kRank];
  };

  Grid() = default;

  /// Scales the tiers so that a typical box of `sample` falls in the middle of one.
  Grid(const std::vector<Bounds>& sample, double min_shared_fraction) {
    constexpr double kRoundingMargin = 1e-3;
    constexpr T kLargeCoresPerCell = 2;
    shared_ = T(std::clamp(min_shared_fraction - kRoundingMargin, 0.0, 0.9));
    std::vector<T> sides;
    for (const Bounds& box : sample) {
      if (can_place(box)) sides.push_back(box.longest_side());
    }
    if (sides.empty()) return;
    const auto large = sides.begin() + std::ssize(sides) * 3 / 4;
    std::ranges::nth_element(sides, large);
    per_longest_side_ = 1 / (kLargeCoresPerCell * *large);
    T cells_per_unit = per_longest_side_ / (1 - shared_) * T(1 << 3 * kTypicalTier);
    for (T& density : cells_per_unit_) density = std::exchange(cells_per_unit, cells_per_unit / 8);
  }

  /// Rejects non-finite areas, and areas so small that underflow could give a high IoU to boxes with disjoint cores.
  FOVEAL_INLINE static bool can_place(const Bounds& box) {
    constexpr T kSmallestArea = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
    T area = box.side(0);
    for (int axis = 1; axis < kRank; ++axis) area = area >= 0 ? area * box.side(axis) : 0;
    return area >= kSmallestArea && area <= std::numeric_limits<T>::max();
  }

  /// The first tier whose cells are as large as the box's core. Only a thin box gets cells that are not square.
  FOVEAL_INLINE Tier tier_of(const Bounds& box) const {
    const T longest = box.longest_side();
    const Tier along_longest = tier_along(longest);
    Tier tier = 0;
    for (int axis = 0; axis < kRank; ++axis) {
      tier |= (4 * box.side(axis) < longest ? tier_along(box.side(axis)) : along_longest) << 4 * axis;
    }
    return tier;
  }

  /// Whether `box` can exceed the threshold with any box whose side lengths lie between `sides.low` and `sides.high`.
  FOVEAL_INLINE bool can_match(const Bounds& box, const Bounds& sides) const {
    bool can = true;
    for (int axis = 0; axis < kRank; ++axis) {
      can &= shared_ * box.side(axis) <= sides.high[axis] && shared_ * sides.low[axis] <= box.side(axis);
    }
    return can;
  }

  FOVEAL_INLINE Cells cells_of(const Bounds& box, Tier tier) const {
    Cells cells;
    cells.tier = tier;
    for (int axis = 0; axis < kRank; ++axis) {
      const T margin = box.side(axis) * shared_ / 2, density = cells_per_unit_[tier >> 4 * axis & 15];
      cells.first[axis] = cell_of((box.low[axis] + margin) * density);
      cells.last[axis] = cell_of((box.high[axis] - margin) * density);
    }
    return cells;
  }

 private:
  static constexpr int kTiers = 13, kTypicalTier = 6;

  FOVEAL_INLINE Tier tier_along(T side) const {
    const auto exponent = int32_t(std::bit_cast<uint32_t>(float(side * per_longest_side_)) >> 23 & 0xFF) - 127;
    const Tier tier = Tier(std::clamp(exponent + 3 * kTypicalTier + 3, 0, 3 * kTiers - 1)) / 3;
    // At low thresholds size prunes nothing, and every typical box would have to scan many cells of the next finer
    // tier. So that tier is merged into the typical one.
    return tier == kTypicalTier - 1 && shared_ < T(0.125) ? kTypicalTier : tier;
  }

  /// Clamps and truncates. Any non-decreasing function would be correct.
  FOVEAL_INLINE static int32_t cell_of(T position) {
    constexpr T kFarthest = 1 << 29;
    return int32_t(geometry::lesser(kFarthest, geometry::greater(-kFarthest, position)));
  }

  T shared_ = 0, per_longest_side_ = 0, cells_per_unit_[kTiers] = {};
};

}  // namespace foveal::cpu::FOVEAL_ISA
