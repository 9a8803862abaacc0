#pragma once

#include <cstdint>
#include <vector>

#include "core/backend.h"
#include "engines/regions/level.h"
#include "geometry/pixel_bins.h"
#include "geometry/pyramid.h"
#include "geometry/rotated_bins.h"
#include "geometry/sampled_bins.h"

namespace foveal {

/// How a box becomes taps, for all region operators that are linear in the features.
struct Binning {
  int32_t sampling_ratio = 0;
  bool aligned = false;
  bool averages_pixels = false;        // as ps_roi_pool does, in place of sampling
  bool is_position_sensitive = false;  // bin (i, j) of channel c reads channel (c * PH + i) * PW + j
  geometry::LevelRule level_rule = {};
};

template <typename T>
struct LinearBoxes {
  /// The number of separable terms per box. A contraction has a set of terms for each box coordinate in turn.
  FOVEAL_PORTABLE int terms() const {
    return pass == Pass::kContract ? 2 * boxes.rank * boxes.terms(true) : boxes.terms(false);
  }

  /// kNoLevel for a box without taps.
  FOVEAL_PORTABLE int32_t level_of(int64_t box) const {
    return boxes.roi(box).is_finite() ? binning.level_rule.level_of(boxes.roi(box)) : geometry::LevelRule::kNoLevel;
  }

  /// The initial value of a box's accumulators: 0, or NaN if the box is not finite.
  FOVEAL_PORTABLE T initial(int64_t box) const { return boxes.roi(box).is_finite() ? T(0) : T(NAN); }

  /// Calls `visit` with term `index` of the box, as a Separable whose axis types depend on the binning.
  template <bool kIsVolume, typename Visit>
  FOVEAL_PORTABLE void with_term(int64_t box, int index, const geometry::MapShape<T>& map, const Visit& visit) const {
    const int per_corner = kIsVolume ? boxes.terms(true) : 1;
    const int term = pass == Pass::kContract ? index % per_corner : index,
              corner = pass == Pass::kContract ? index / per_corner : boxes.kNoCorner;
    const auto axis = [&](int own, int32_t extent) {
      return boxes.axis(box, own, bins[own], extent, map.scale, term, corner);
    };
    if constexpr (kIsVolume) {
      const geometry::StackedAxis<T> rows{axis(2, map.stacking.depth), axis(1, map.stacking.height), map.stacking};
      visit(geometry::Separable<geometry::StackedAxis<T>, geometry::AlignAxis<T>>{rows, axis(0, map.width)});
    } else if (binning.averages_pixels) {
      visit(geometry::average_bins(boxes.roi(box), map, bins[1], bins[0]));
    } else {
      visit(geometry::Separable<geometry::AlignAxis<T>>{axis(1, map.height), axis(0, map.width)});
    }
  }

  Pass pass;
  Binning binning;
  geometry::AlignedBoxes<T> boxes;
  int64_t bins[3];  // x first
};

/// Volumes are passed as (N, C, D * H, W), and their outputs as (K, C, PD * PH, PW).
struct LinearRegionJob {
  template <typename T>
  LinearBoxes<T> boxes() const {
    return {pass,
            binning,
            {rois.as<T>(), directions.as<T>(), rois.size[0], directions.size[0], rank(), binning.sampling_ratio,
             binning.aligned},
            {tile.all[0], tile.all[1] / pooled_depth, pooled_depth}};
  }

  int rank() const { return int(rois.size[1] - 1) / 2; }

  /// Input channels per output channel: PH * PW if position-sensitive, and otherwise 1.
  int64_t groups() const { return binning.is_position_sensitive ? samples.size[2] * samples.size[3] : 1; }

  Pass pass;
  Binning binning;
  std::vector<Level> levels;
  View rois;           // (K, 5), (K, 6) or (K, 7), contiguous, in the compute type
  View directions;     // (order, K, columns), likewise, or without data
  View samples;        // (K, C, PH, PW)
  View rois_gradient;  // as rois
  int64_t pooled_depth;
  BinTile tile;
};

template <typename T>
struct RotatedRois {
  /// A contraction has one term for each of cx, cy, width, height and angle.
  FOVEAL_PORTABLE int terms() const { return contracts ? geometry::kRotatedColumns - 1 : 1; }
  FOVEAL_PORTABLE geometry::BatchIndex batch(int64_t box) const { return {rois[box * geometry::kRotatedColumns]}; }

  FOVEAL_PORTABLE geometry::Lattice<T> lattice(int64_t box) const {
    return {rois + box * geometry::kRotatedColumns, scale, bins, extent, sampling_ratio, aligned};
  }

  FOVEAL_PORTABLE geometry::BoxDirections<T> directions_of(int64_t box, int term) const {
    return {order > 0 ? directions + box * geometry::kRotatedColumns : nullptr, count * geometry::kRotatedColumns,
            order, contracts ? 1 + term : 0};
  }

  const T *rois, *directions;
  int64_t count;
  int order;
  bool contracts;
  T scale;
  int64_t bins[2];  // x first
  int32_t extent[2];
  int32_t sampling_ratio;
  bool aligned;
};

/// The same work for rotated boxes on one level.
struct RotatedRegionJob : LinearRegionJob {
  template <typename T>
  RotatedRois<T> rotated_boxes() const {
    const geometry::MapShape<T> map = levels[0].shape<T>();
    return {rois.as<T>(),
            directions.as<T>(),
            rois.size[0],
            int(directions.size[0]),
            pass == Pass::kContract,
            map.scale,
            {tile.all[0], tile.all[1]},
            {map.width, map.height},
            binning.sampling_ratio,
            binning.aligned};
  }
};

}  // namespace foveal
