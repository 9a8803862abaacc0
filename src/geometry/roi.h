#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

/// The batch index of an RoI, which is stored as a float in column 0.
struct BatchIndex {
  /// Keeps the index stable when a finite-difference check perturbs it.
  static constexpr double kTolerance = 1e-3;

  FOVEAL_PORTABLE double whole() const { return std::floor(value + kTolerance); }
  FOVEAL_PORTABLE bool is_in_batch(int64_t size) const { return whole() >= 0 && whole() < double(size); }
  FOVEAL_PORTABLE int64_t image() const { return int64_t(whole()); }

  double value;
};

/// One row of a (K, 5) tensor of boxes.
template <typename T>
struct Roi {
  static constexpr int kColumns = 5;

  /// Loads row `box`. For a 3D RoI it gives the xy rectangle, made non-finite if a z coordinate is.
  FOVEAL_PORTABLE static Roi at(const T* rois, int64_t box, int rank = 2) {
    const T* row = rois + box * (1 + 2 * rank);
    return {row[0], rank == 2 ? row[1] : row[1] + nan_unless_finite(row + 3, 4), row[2], row[1 + rank], row[2 + rank]};
  }

  FOVEAL_PORTABLE BatchIndex index() const { return {batch}; }
  FOVEAL_PORTABLE int64_t image() const { return index().image(); }

  /// A box with a NaN or an infinite corner has no taps, and its results are NaN.
  FOVEAL_PORTABLE bool is_finite() const {
    return std::isfinite(x1) && std::isfinite(y1) && std::isfinite(x2) && std::isfinite(y2);
  }

  T batch, x1, y1, x2, y2;
};

/// How a volume is flattened to a 2D map. The volume's row (z, y) is the map's row z * slice_step + y * row_step.
struct Stacking {
  int32_t depth = 1, height = 1, slice_step = 0, row_step = 0;
};

/// The map that a box is read from.
template <typename T>
struct MapShape {
  int32_t height, width;
  T scale;
  Stacking stacking = {};  // for a volume
};

/// A product of one factor for each axis.
template <typename Rows, typename Columns = Rows>
struct Separable {
  Rows y;
  Columns x;
};

}  // namespace foveal::geometry
