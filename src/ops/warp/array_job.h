// Samples an array as SciPy's ndimage does, for the adapters. Its points are found in float64, so that those which fall
// on the map's edge or between two pixels go the same way, whatever type the pixels have.
#pragma once

#include "engines/points/job.h"

namespace foveal {

struct ArrayJob {
  PointsJob points;     // of one image
  View coordinates;     // (rank, points), float32 or float64, with x last; or without data
  double matrix[3][4];  // otherwise: with x last, and the offsets in the last column
  int64_t first;        // what the first index along the outermost axis counts as
  int margin;           // the map's further pixels at each end
  bool cuts_off;        // whether a point beyond the outer pixels' centres is the fill
};

}  // namespace foveal
