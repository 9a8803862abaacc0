#pragma once

#include "core/backend.h"
#include "engines/regions/level.h"
#include "geometry/pixel_bins.h"

namespace foveal {

/// Finds the maximum of each bin.
struct RoiPoolJob {
  /// Calls `visit` with the two axes of a box's bins.
  template <typename T, typename Visit>
  FOVEAL_PORTABLE void with_bins(const geometry::Roi<T>& roi, const Visit& visit) const {
    rounds_corners ? visit(geometry::maximum_bins(roi, level.shape<T>(), tile.all[1], tile.all[0]))
                   : visit(geometry::unrounded_bins(roi, level.shape<T>(), tile.all[1], tile.all[0]));
  }

  Level level;
  View rois;     // (K, 5), contiguous, in the compute type
  View samples;  // result: (K, C, PH, PW)
  View argmax;   // result: the same in int32 or int64, or without data
  bool rounds_corners;
  BinTile tile;
};

/// With the argmax fixed, roi_pool is linear: a gather, whose transpose is a scatter-add.
struct ArgmaxJob {
  bool scatters;
  View map;            // (N, C, H, W). When it is the result, it is contiguous or channels-last.
  View rois, samples;  // (K, 5) and (K, C, PH, PW)
  View argmax;         // (K, C, PH, PW), in [-1, H * W)
};

}  // namespace foveal
