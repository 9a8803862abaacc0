#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/interpolation.h"

namespace foveal {

/// One axis of a convolution's window.
struct ConvAxis {
  /// Where a step of the window lies for an output position, before its offset.
  FOVEAL_PORTABLE int64_t base(int64_t position, int64_t step) const {
    return position * stride - padding + step * dilation;
  }

  int64_t size, stride, padding, dilation;
};

/// Planes of the output's size are *flat*: their pixels are evenly spaced.
struct DeformConvJob {
  FOVEAL_PORTABLE int64_t window() const { return y.size * x.size; }

  /// Around a position in pixels. Each corner is zero-padded on its own.
  template <typename F>
  FOVEAL_PORTABLE geometry::Stencil<F, 2, 2> stencil(F at_y, F at_x) const {
    using Axis = geometry::AxisStencil<F, 2>;
    return {{Axis::around({at_x, F(1)}, F(input.size[3])), Axis::around({at_y, F(1)}, F(input.size[2]))}};
  }

  bool is_backward;
  ConvAxis y, x;
  int64_t groups, offset_groups;
  View input;       // (N, C, H, W)
  View weight;      // contiguous, in the compute type: (O, C / groups * window) forward, and (C * window, O / groups)
                    // backward
  View offset;      // (N, offset_groups * window * 2, H', W'), flat, as (dy, dx)
  View mask;        // (N, offset_groups * window, H', W'), flat, or without data
  View bias;        // (O), contiguous, in the compute type, or without data
  View directions;  // (order, ...offset's shape), contiguous, in the compute type, or without data
  View samples;     // (N, O, H', W'), flat: the result, or its gradient
  // Results of the backward pass. Those that are not wanted have no data.
  View input_gradient = {};   // contiguous or channels-last
  View weight_gradient = {};  // as `weight`
  View offset_gradient = {}, mask_gradient = {};
};

}  // namespace foveal
