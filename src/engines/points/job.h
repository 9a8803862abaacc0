#pragma once

#include <algorithm>
#include <span>

#include "core/backend.h"
#include "core/view.h"
#include "geometry/interpolation.h"
#include "geometry/subsamples.h"

namespace foveal {

struct Interpolation {
  /// The stencil along one axis (0 is x) of a map of this rank.
  template <int kRank, int kWidth, typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, kWidth> stencil(F coordinate, F extent) const {
    auto taps = geometry::AxisStencil<F, kWidth>::template at_coordinate<kRank == 2>(coordinate, axis<kWidth>(extent));
    taps.is_spline = kWidth == 4 && is_spline;
    return taps;
  }

  template <int kWidth, typename F>
  FOVEAL_PORTABLE geometry::MapAxis<F> axis(F extent) const {
    return {extent, padding, units, kWidth == 4 ? margin : 0};
  }

  int width;  // the taps along one axis
  geometry::Padding padding;
  geometry::Units units;
  bool is_spline = false;  // whether the map holds a spline's coefficients
  uint8_t margin = 0;      // as in MapAxis
  /// Whether two taps along each axis vote, as in geometry/labels.h. A coarse vote rounds its sums as nnU-Net's
  /// augmentation does, to float16 in thousandths.
  enum class Vote : uint8_t { kNone, kExact, kCoarse } vote = Vote::kNone;
};

/// The value of out-of-bounds pixels under zero padding.
struct Fill {
  /// Up to this many values are passed inline, in a GPU kernel's arguments.
  static constexpr int kFew = 4;

  /// `values` must outlive the result.
  static Fill from(std::span<const double> values) {
    Fill fill{.count = std::ssize(values), .many = values.size() > kFew ? values.data() : nullptr};
    std::copy_n(values.begin(), std::min<int64_t>(fill.count, kFew), fill.few);
    return fill;
  }

  FOVEAL_PORTABLE double of(int64_t channel) const {
    return many != nullptr ? many[channel] : few[count == 1 ? 0 : channel % kFew];
  }

  /// Multiplies so that a non-finite fill affects only the samples with some out-of-bounds weight.
  template <typename T>
  FOVEAL_PORTABLE static T times(T out_of_bounds_weight, T fill) {
    return out_of_bounds_weight == 0 ? T(0) : out_of_bounds_weight * fill;
  }

  int64_t count = 0;  // 0 if all are zero, 1 for all channels, or one for each
  double few[kFew] = {};
  const double* many = nullptr;  // in the host's memory, if there are more
};

/// Samples a map at a set of points. The back end's coordinate *source* supplies the points.
struct PointsJob {
  FOVEAL_PORTABLE int rank() const { return input.rank - 2; }
  /// Axis 0 is x.
  FOVEAL_PORTABLE int64_t extent(int axis) const { return input.size[input.rank - 1 - axis]; }

  /// Whether the gradient has a third component, the recession of geometry/projection.h. Only higher derivatives of a
  /// perspective need it.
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
  bool is_projected = false;   // whether directions have a recession, as in geometry/projection.h
  bool spares_memory = false;  // whether it replaces a call that makes no copy of its input
  bool averages = false;       // whether a sample is the mean of subsamples, which the source places
};

/// Takes its points from a tensor: a grid of coordinates, or a flow of displacements from each output pixel.
struct GridJob {
  /// The offset of a point's x in a contiguous tensor with the shape of the grid or the flow.
  template <typename Offset>
  FOVEAL_PORTABLE Offset offset_of(Offset entry, Offset point) const {
    return entry * Offset(points_per_entry) * Offset(points.rank()) + point * Offset(point_stride());
  }
  FOVEAL_PORTABLE int64_t point_stride() const { return is_flow ? 1 : points.rank(); }
  FOVEAL_PORTABLE int64_t axis_stride() const { return is_flow ? points_per_entry : 1; }

  /// Replaces a NaN, and under reflection an infinity, with `nan_coordinate`.
  template <typename F>
  FOVEAL_PORTABLE F placed(F coordinate) const {
    using geometry::select_less, geometry::lesser, geometry::magnitude;
    const F size = magnitude(coordinate);
    const bool reflects = points.options.axis<1>(size).reflects();
    return select_less(reflects ? size : lesser(size, F(1)), F(INFINITY), coordinate, F(nan_coordinate));
  }

  PointsJob points;
  bool is_flow;
  int64_t points_per_entry;
  View grid;             // (N, points..., rank), in the compute type; a flow is permuted to that
  View directions;       // a stack of contiguous tensors, in the compute type, or without data
  View grid_gradient;    // contiguous, shaped as the grid or the flow, if the job contracts
  float nan_coordinate;  // replaces NaN, and under reflection infinity; NaN turns that off
};

}  // namespace foveal
