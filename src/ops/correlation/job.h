#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/search_window.h"

namespace foveal {

struct CorrelationJob {
  bool is_backward;
  geometry::SearchWindow window;
  View first, second;  // (N, C, H, W) and (N, C, H2, W2)
  View coordinates;    // (N, 2, H, W), in the compute type, if the window blends
  View directions;     // (order, N, 2, H, W), likewise and contiguous, or without data
  View samples;        // (N, dy, dx, H, W): the result, or its gradient
  // Results of the backward pass. Those that are not wanted have no data.
  View first_gradient = {}, second_gradient = {};  // contiguous or channels-last
  View coordinates_gradient = {};                  // (N, 2, H, W), contiguous
};

}  // namespace foveal
