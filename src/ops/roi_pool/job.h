#pragma once

#include "core/backend.h"
#include "engines/regions/level.h"

namespace foveal {

/// Finds the maximum of each bin.
struct RoiPoolJob {
  Level level;
  View rois;     // (K, 5), contiguous, in the compute type
  View samples;  // result: (K, C, PH, PW)
  View argmax;   // result: the same in int32 or int64, or without data
};

/// With the argmax fixed, roi_pool is linear: it reads the chosen pixels, and its transpose adds to them.
struct ArgmaxJob {
  bool scatters;
  View map;  // (N, C, H, W). When it is the result, it is contiguous or channels-last.
  View rois, samples;
  View argmax;  // in [-1, H * W)
};

}  // namespace foveal
