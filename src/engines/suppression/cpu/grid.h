#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "core/cpu/simd.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A family of unbounded grids, one for each *tier* of sizes, so that tiny, large and thin boxes each have cells that
/// fit them. From one tier to the next, cells become eight times as long on one axis.
///
/// Suppose that two boxes must share a part s of their sides to matter to each other. If both are shrunk about their
/// centres to 1 - s of their size, these *cores* still meet, and so have a cell in common in every grid.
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

    /// Hashes spread a block of cells evenly over their 32 bits.
    FOVEAL_INLINE uint32_t hash_of(int32_t x, int32_t y, int32_t z) const {
      // The powers of the golden ratio's counterparts in two and three dimensions, as fractions.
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

  /// `sample` holds some of the boxes. The usual ones among them get the middle of a tier.
  Grid(const std::vector<Bounds>& sample, double least_shared) {
    constexpr double kRoundingMargin = 1e-3;
    constexpr T kLargeCoresPerCell = 2;
    shared_ = T(std::clamp(least_shared - kRoundingMargin, 0.0, 0.9));
    std::vector<T> sides;
    for (const Bounds& box : sample) {
      if (can_place(box)) sides.push_back(box.longest_side());
    }
    if (sides.empty()) return;
    const auto large = sides.begin() + std::ssize(sides) * 3 / 4;
    std::ranges::nth_element(sides, large);
    per_longest_side_ = 1 / (kLargeCoresPerCell * *large);
    T cells_per_unit = per_longest_side_ / (1 - shared_) * T(1 << 3 * kUsualTier);
    for (T& density : cells_per_unit_) density = std::exchange(cells_per_unit, cells_per_unit / 8);
  }

  /// With a smaller area, underflow makes the computed overlap so coarse that the cores need not meet.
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

  /// Whether a box can share enough with one whose sides lie between those of `sides`' two corners.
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
  static constexpr int kTiers = 13, kUsualTier = 6;

  FOVEAL_INLINE Tier tier_along(T side) const {
    const auto exponent = int32_t(std::bit_cast<uint32_t>(float(side * per_longest_side_)) >> 23 & 0xFF) - 127;
    const Tier tier = Tier(std::clamp(exponent + 3 * kUsualTier + 3, 0, 3 * kTiers - 1)) / 3;
    // If sizes rule out no pair, every usual box would have to search the many cells of the next finer tier.
    return tier == kUsualTier - 1 && shared_ < T(0.125) ? kUsualTier : tier;
  }

  /// Any function that never falls would be correct here.
  FOVEAL_INLINE static int32_t cell_of(T position) {
    constexpr T kFarthest = 1 << 29;
    return int32_t(geometry::lesser(kFarthest, geometry::greater(-kFarthest, position)));
  }

  T shared_ = 0, per_longest_side_ = 0, cells_per_unit_[kTiers] = {};
};

}  // namespace foveal::cpu::FOVEAL_ISA
