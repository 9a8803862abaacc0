#pragma once

#include "geometry/interpolation.h"
#include "kernels/backends.h"
#include "kernels/view.h"

namespace foveal {

struct GridOptions {
  /// The stencil along one axis (0 is x) of a map of this rank.
  template <int kRank, int kWidth, typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, kWidth> stencil(F coordinate, F extent) const {
    return geometry::AxisStencil<F, kWidth>::template at_coordinate<kRank == 2>(coordinate,
                                                                                {extent, padding, align_corners});
  }

  int width;  // the taps along one axis
  geometry::Padding padding;
  bool align_corners;
};

struct GridSampleJob {
  FOVEAL_PORTABLE int rank() const { return input.rank - 2; }
  /// Axis 0 is x.
  FOVEAL_PORTABLE int64_t extent(int axis) const { return input.size[input.rank - 1 - axis]; }

  /// Calls `body.template operator()<kRank, kWidth>()`.
  template <typename Body>
  void with_stencil_shape(const Body& body) const {
    const auto in_rank = [&]<int kRank>() {
      if (options.width == 1) return body.template operator()<kRank, 1>();
      return options.width == 2 ? body.template operator()<kRank, 2>() : body.template operator()<kRank, 4>();
    };
    rank() == 2 ? in_rank.template operator()<2>() : in_rank.template operator()<3>();
  }

  bool is_backward;
  GridOptions options;
  View input;       // (N, C, [D,] H, W)
  View grid;        // (N, points..., rank), in the compute type
  View directions;  // (order, N, points..., rank), likewise and contiguous, or without data
  View samples;     // (N, C, points...): the result, or its gradient
  // Results of the backward pass. One that is not wanted has no data.
  View input_gradient = {};  // contiguous or channels-last
  View grid_gradient = {};   // as one direction
};
FOVEAL_DECLARE_KERNEL(GridSampleJob)

}  // namespace foveal
