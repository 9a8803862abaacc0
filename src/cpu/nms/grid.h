#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/simd.h"
#include "cpu/tasks.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {

using geometry::Box;

/// An unbounded grid of square cells.
///
/// An IoU above t needs an intersection wider than t times either box, and likewise taller. So if both boxes are shrunk
/// about their centres to 1 - t of their size, these *cores* still meet, and have a cell in common.
template <typename T>
class Grid {
 public:
  struct Cells {
    int64_t count() const { return int64_t{right - left + 1} * (bottom - top + 1); }

    int32_t left, top, right, bottom;  // inclusive
  };

  Grid() = default;

  /// The cells are sized so that most cores lie in one or two.
  Grid(const T* boxes, int64_t count, double iou_threshold) {
    constexpr double kRoundingMargin = 1e-3;
    constexpr int64_t kSampleSize = 64;
    constexpr T kCoresPerCell = 3;
    inset_ = T(std::clamp(iou_threshold - kRoundingMargin, 0.0, 0.9) / 2);
    std::vector<T> sides;
    for (int64_t i = 0; i < count; i += divide_up(count, kSampleSize) | 1) {
      const Box<T> box = Box<T>::at(boxes, i);
      if (can_place(box)) sides.push_back(std::max(box.x2 - box.x1, box.y2 - box.y1));
    }
    if (sides.empty()) return;
    const auto large = sides.begin() + std::ssize(sides) * 3 / 4;
    std::ranges::nth_element(sides, large);
    cells_per_unit_ = 1 / (kCoresPerCell * (1 - 2 * inset_) * *large);
  }

  /// With a smaller area, underflow makes the computed IoU so coarse that the cores need not meet.
  static bool can_place(const Box<T>& box) {
    constexpr T kSmallestArea = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
    return box.area >= kSmallestArea && box.area <= std::numeric_limits<T>::max() && box.x2 > box.x1;
  }

  FOVEAL_INLINE Cells cells_of(const Box<T>& box) const {
    const T dx = (box.x2 - box.x1) * inset_;
    const T dy = (box.y2 - box.y1) * inset_;
    return {cell_of(box.x1 + dx), cell_of(box.y1 + dy), cell_of(box.x2 - dx), cell_of(box.y2 - dy)};
  }

 private:
  /// Any function that never falls would be correct here.
  FOVEAL_INLINE int32_t cell_of(T position) const {
    constexpr T kFarthest = 1 << 29;
    return int32_t(geometry::lesser(kFarthest, geometry::greater(-kFarthest, position * cells_per_unit_)));
  }

  T inset_ = 0, cells_per_unit_ = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
