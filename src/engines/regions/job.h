#pragma once

#include <cstdint>
#include <vector>

#include "core/backend.h"
#include "engines/regions/level.h"
#include "geometry/pixel_bins.h"
#include "geometry/pyramid.h"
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
  /// In a contraction, the terms are the derivatives for the four corners.
  FOVEAL_PORTABLE int terms() const { return pass == Pass::kContract ? boxes.kCorners : boxes.terms(); }

  /// kNoLevel for a box without taps.
  FOVEAL_PORTABLE int32_t level_of(int64_t box) const {
    return boxes.roi(box).is_finite() ? binning.level_rule.level_of(boxes.roi(box)) : geometry::LevelRule::kNoLevel;
  }

  /// What the results of a box are before its taps are added.
  FOVEAL_PORTABLE T blank(int64_t box) const { return boxes.roi(box).is_finite() ? T(0) : T(NAN); }

  /// Calls `visit` with a Separable of some kind of axis.
  template <typename Visit>
  FOVEAL_PORTABLE void with_term(int64_t box, int index, const geometry::MapShape<T>& map, const Visit& visit) const {
    if (binning.averages_pixels) {
      visit(geometry::average_bins(boxes.roi(box), map, boxes.pooled_height, boxes.pooled_width));
    } else {
      visit(pass == Pass::kContract ? boxes.corner_term(box, index, map) : boxes.term(box, index, map));
    }
  }

  Pass pass;
  Binning binning;
  geometry::AlignedBoxes<T> boxes;
};

struct LinearRegionJob {
  template <typename T>
  LinearBoxes<T> boxes() const {
    return {pass,
            binning,
            {rois.as<T>(), directions.as<T>(), rois.size[0], directions.size[0], samples.size[2], samples.size[3],
             binning.sampling_ratio, binning.aligned}};
  }

  /// How many channels of a map belong to one channel of the samples.
  int64_t groups() const { return binning.is_position_sensitive ? samples.size[2] * samples.size[3] : 1; }

  Pass pass;
  Binning binning;
  std::vector<Level> levels;
  View rois;           // (K, 5), contiguous, in the compute type
  View directions;     // (order, K, 5), likewise, or without data
  View samples;        // (K, C, PH, PW)
  View rois_gradient;  // as rois
};

}  // namespace foveal
