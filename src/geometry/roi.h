#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

/// One row of a (K, 5) tensor of boxes.
template <typename T>
struct Roi {
  static constexpr int kColumns = 5;

  FOVEAL_PORTABLE static Roi at(const T* rois, int64_t box) {
    const T* row = rois + box * kColumns;
    return {row[0], row[1], row[2], row[3], row[4]};
  }

  /// A fraction is dropped. The slack lets an index survive being nudged, as a finite-difference check does.
  FOVEAL_PORTABLE double whole_batch() const { return std::floor(double(batch) + 1e-3); }
  FOVEAL_PORTABLE bool is_in_batch(int64_t size) const { return whole_batch() >= 0 && whole_batch() < double(size); }
  FOVEAL_PORTABLE int64_t image() const { return int64_t(whole_batch()); }

  /// A box with a NaN or an infinite corner has no taps, and its results are NaN.
  FOVEAL_PORTABLE bool is_finite() const {
    return std::isfinite(x1) && std::isfinite(y1) && std::isfinite(x2) && std::isfinite(y2);
  }

  T batch, x1, y1, x2, y2;
};

/// The map that a box is read from.
template <typename T>
struct MapShape {
  int32_t height, width;
  T scale;
};

/// A product of one factor for each axis.
template <typename Axis>
struct Separable {
  Axis y, x;
};

}  // namespace foveal::geometry
