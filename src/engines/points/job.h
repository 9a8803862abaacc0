#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/interpolation.h"

namespace foveal {

struct Interpolation {
  /// The stencil along one axis (0 is x) of a map of this rank.
  template <int kRank, int kWidth, typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, kWidth> stencil(F coordinate, F extent) const {
    return geometry::AxisStencil<F, kWidth>::template at_coordinate<kRank == 2>(coordinate, {extent, padding, units});
  }

  int width;  // the taps along one axis
  geometry::Padding padding;
  geometry::Units units;
};

/// What stands for the pixels off the map, where the padding is zeros.
struct Fill {
  /// So many numbers travel among a GPU kernel's arguments.
  static constexpr int kFew = 4;

  FOVEAL_PORTABLE double of(int64_t channel) const {
    return many != nullptr ? many[channel] : few[count == 1 ? 0 : channel % kFew];
  }

  /// A fill that is not finite reaches only the samples that have some weight off the map.
  template <typename T>
  FOVEAL_PORTABLE static T times(T weight_off_map, T fill) {
    return weight_off_map == 0 ? T(0) : weight_off_map * fill;
  }

  int64_t count = 0;  // 0 if all are zero, 1 for all channels, or one for each
  double few[kFew] = {};
  const double* many = nullptr;  // in the device's memory, if there are more
};

/// Samples of a map at some points. Where the points are is up to the back end's *source* of coordinates.
struct PointsJob {
  FOVEAL_PORTABLE int rank() const { return input.rank - 2; }
  /// Axis 0 is x.
  FOVEAL_PORTABLE int64_t extent(int axis) const { return input.size[input.rank - 1 - axis]; }

  /// A projected point's recession has a gradient too, but only in a higher derivative.
  FOVEAL_PORTABLE bool contracts_recession() const { return is_projected && order > 0; }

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
  View input;                // (N, C, [D,] H, W), or a single image for all N sets of points
  View samples;              // (N, C, points...): the result, or its gradient
  View input_gradient = {};  // contiguous or channels-last, or without data if it is not wanted
  bool contracts = false;    // whether the coordinates' gradient is wanted
  int64_t order = 0;         // the number of directions
  Fill fill = {};
  bool is_projected = false;  // whether directions have a recession, as in geometry/projection.h
};

/// Samples at the points of a tensor: a grid, or a flow, which says how far each point lies from its own place.
struct GridJob {
  /// Of a coordinate in a tensor that has the grid's or the flow's own shape and is contiguous.
  template <typename Offset>
  FOVEAL_PORTABLE Offset offset_of(Offset entry, Offset point) const {
    return entry * Offset(points_per_entry) * Offset(points.rank()) + point * Offset(point_stride());
  }
  FOVEAL_PORTABLE int64_t point_stride() const { return is_flow ? 1 : points.rank(); }
  FOVEAL_PORTABLE int64_t axis_stride() const { return is_flow ? points_per_entry : 1; }

  /// The coordinate, or `nan_coordinate` where it has no place on the map.
  template <typename F>
  FOVEAL_PORTABLE F placed(F coordinate) const {
    using geometry::if_less, geometry::lesser, geometry::magnitude;
    const F size = magnitude(coordinate);
    const bool reflects = points.options.padding == geometry::Padding::kReflection;
    return if_less(reflects ? size : lesser(size, F(1)), F(INFINITY), coordinate, F(nan_coordinate));
  }

  PointsJob points;
  bool is_flow;
  int64_t points_per_entry;
  View grid;             // (N, points..., rank), in the compute type; a flow is permuted to that
  View directions;       // a stack of contiguous tensors, in the compute type, or without data
  View grid_gradient;    // as one direction, if the job contracts
  float nan_coordinate;  // what stands for a NaN, and under reflection for an infinity; or NaN, to leave them
};

}  // namespace foveal
