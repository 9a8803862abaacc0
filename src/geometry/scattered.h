// Tells a smooth line of points from random access.
#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

/// Whether a point lies many rows off the line through its neighbours. The three are y coordinates.
FOVEAL_PORTABLE bool is_scattered(double before, double own, double after, double pixels_per_unit) {
  return magnitude(before - 2 * own + after) * pixels_per_unit > 8;
}

}  // namespace foveal::geometry
