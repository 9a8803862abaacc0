#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/interpolation.h"

namespace foveal {

struct DeformAttnJob {
  /// Around a location in [0, 1], as grid_sample would read twice that less one.
  template <typename F>
  FOVEAL_PORTABLE static geometry::Stencil<F, 2, 2> stencil(F x, F y, int64_t width, int64_t height) {
    const auto along = [](F location, int64_t extent) {
      const geometry::NormalisedAxis<F> axis{F(extent), geometry::Padding::kZeros, false};
      auto taps = geometry::AxisStencil<F, 2>::template at_coordinate<true>(F(2) * location - F(1), axis);
      taps.slope = F(2) * taps.slope;
      return taps;
    };
    return {{along(x, width), along(y, height)}};
  }

  /// So many levels fit among a GPU kernel's arguments.
  static constexpr int64_t kMostLevelsFromHost = 32;

  bool is_backward;
  bool has_levels_on_host;  // otherwise `shapes` and `starts` point to the device's memory
  int64_t levels, points;
  const int64_t* shapes;  // (levels, 2), as (H, W)
  const int64_t* starts;  // (levels)
  View value;             // (N, pixels, heads, depth)
  View locations;         // (N, queries, heads, levels * points * 2)
  View weights;           // (N, queries, heads, levels * points)
  View directions;        // (order, ...locations' shape), contiguous, in the compute type, or without data
  View samples;           // (N, queries, heads, depth): the result, or its gradient
  // Results of the backward pass, contiguous. Those that are not wanted have no data.
  View value_gradient = {}, locations_gradient = {}, weights_gradient = {};
};

}  // namespace foveal
