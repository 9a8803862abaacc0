#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/interpolation.h"

namespace foveal {

struct Interpolation {
  /// The stencil along one axis (0 is x) of a map of this rank.
  template <int kRank, int kWidth, typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, kWidth> stencil(F coordinate, F extent) const {
    return geometry::AxisStencil<F, kWidth>::template at_coordinate<kRank == 2>(coordinate,
                                                                                {extent, padding, align_corners});
  }

  /// The same, but right only if all its taps turn out to lie on the map.
  template <int kRank, int kWidth, typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, kWidth> inner_stencil(F coordinate, F extent, bool is_within) const {
    using Axis = geometry::AxisStencil<F, kWidth>;
    return Axis::unbounded(Axis::template locate<kRank == 2>(coordinate, {extent, padding, align_corners, is_within}));
  }

  int width;  // the taps along one axis
  geometry::Padding padding;
  bool align_corners;
};

/// Samples of a map at some points. Where the points are is up to the back end's *source* of coordinates.
struct PointsJob {
  FOVEAL_PORTABLE int rank() const { return input.rank - 2; }
  /// Axis 0 is x.
  FOVEAL_PORTABLE int64_t extent(int axis) const { return input.size[input.rank - 1 - axis]; }

  /// Calls `body.template operator()<kWidth>()`.
  template <typename Body>
  void with_width(const Body& body) const {
    if (options.width == 1) return body.template operator()<1>();
    options.width == 2 ? body.template operator()<2>() : body.template operator()<4>();
  }

  /// Calls `body.template operator()<kRank, kWidth>()`.
  template <typename Body>
  void with_stencil_shape(const Body& body) const {
    with_width([&]<int kWidth>() {
      rank() == 2 ? body.template operator()<2, kWidth>() : body.template operator()<3, kWidth>();
    });
  }

  bool is_backward;
  Interpolation options;
  View input;                // (N, C, [D,] H, W)
  View samples;              // (N, C, points...): the result, or its gradient
  View input_gradient = {};  // contiguous or channels-last, or without data if it is not wanted
  bool contracts = false;    // whether the coordinates' gradient is wanted
  int64_t order = 0;         // the number of directions
};

}  // namespace foveal
