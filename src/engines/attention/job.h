// For each query and head, a weighted sum of samples. It serves deform_attn, and deform_aggregate as one level whose
// queries are the positions of a convolution.
#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/convolution_axis.h"
#include "geometry/interpolation.h"

namespace foveal {

struct AttentionJob {
  enum class Locations : uint8_t {
    kFractions,  // normalised to [0, 1] in a level; sampled as grid_sample samples 2 * location - 1
    kDiscrete,   // normalised too, but each picks one pixel
    kOffsets,    // in pixels, from the kernel positions of a convolution window
  };

  /// One axis of a sample's stencil, for kOffsets. `step` is the kernel position relative to the window's centre.
  template <typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, 2> stencil_of_offset(F offset, F extent, F centre, F step) const {
    using geometry::select_less;
    if (!propagates_nan) offset = select_less(offset, F(INFINITY), offset, F(std::numeric_limits<float>::max()));
    return geometry::AxisStencil<F, 2>::around({centre + (step + offset) * F(offset_scale), F(offset_scale)}, extent);
  }

  /// The same for the other kinds.
  template <typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, 2> stencil_of_fraction(F location, F extent) const {
    using Axis = geometry::AxisStencil<F, 2>;
    using geometry::Padding, geometry::select_less, geometry::Units;
    if (kind == Locations::kFractions) {
      if (!propagates_nan) location = select_less(location, F(INFINITY), location, F(INFINITY));
      Axis taps = Axis::template at_coordinate<true>(F(2) * location - F(1), {extent, Padding::kZeros, Units::kEdges});
      taps.derivative = F(2) * taps.derivative;
      return taps;
    }
    const geometry::MapAxis<F> map{extent, Padding::kBorder, Units::kPixels};
    using geometry::round_down;
    Axis taps = Axis::around({round_down(map.pad({location * extent + F(0.5), F(0)}).position), F(0)}, extent);
    taps.index[1] = F(-1);
    return taps;
  }

  /// For kOffsets: the centre of an output position's window, and a kernel position relative to that centre.
  FOVEAL_PORTABLE int64_t centre(int axis, int64_t position) const {
    return window[axis].base(position, 0) + middle(axis);
  }
  FOVEAL_PORTABLE int64_t from_centre(int axis, int64_t step) const {
    return step * window[axis].dilation - middle(axis);
  }
  FOVEAL_PORTABLE int64_t middle(int axis) const { return window[axis].dilation * (window[axis].size - 1) / 2; }

  FOVEAL_PORTABLE int64_t samples_per_query() const { return weights.size[3]; }
  FOVEAL_PORTABLE int64_t points_of(int64_t level) const { return points >= 0 ? points : uneven_points[level]; }

  /// The most levels that can be passed in a GPU kernel's arguments.
  static constexpr int64_t kMostLevelsFromHost = 32;

  Locations kind = Locations::kFractions;
  bool has_levels_on_host = true;  // otherwise `shapes` and `starts` point to the device's memory
  int64_t levels = 1;
  int64_t points = 0;  // per level, or -1 if the levels differ
  int32_t uneven_points[kMostLevelsFromHost] = {};
  const int64_t* shapes = nullptr;           // (levels, 2), as (H, W)
  const int64_t* starts = nullptr;           // (levels)
  geometry::ConvolutionAxis window[2] = {};  // x, then y; kernel positions are ordered with x slowest
  double offset_scale = 1;
  bool propagates_nan = true;  // otherwise a NaN location lies off the map, as in PyTorch's CUDA grid_sample

  bool is_backward = false;
  View value = {};       // (N, pixels, heads, depth)
  View locations = {};   // (N, queries, heads, samples * 2)
  View weights = {};     // (N, queries, heads, samples)
  View directions = {};  // (order, ...locations' shape), contiguous, in the compute type, or without data
  View samples = {};     // (N, queries, heads, depth): the result, or its gradient
  // Results of the backward pass, contiguous. Those that are not wanted have no data.
  View value_gradient = {}, locations_gradient = {}, weights_gradient = {};
};

}  // namespace foveal
