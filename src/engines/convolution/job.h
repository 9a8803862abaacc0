#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/convolution_axis.h"
#include "geometry/interpolation.h"

namespace foveal {

struct DeformConvJob {
  FOVEAL_PORTABLE int rank() const { return input.rank - 2; }
  FOVEAL_PORTABLE int64_t window() const { return axes[0].size * axes[1].size * axes[2].size; }
  FOVEAL_PORTABLE int64_t positions() const { return samples.size[2]; }

  /// The linear stencil around a pixel coordinate on one axis. Each tap is zero-padded separately.
  template <int kRank, typename F>
  FOVEAL_PORTABLE geometry::AxisStencil<F, 2> stencil(int axis, F at) const {
    return geometry::AxisStencil<F, 2>::around({at, F(1)}, F(input.size[kRank + 1 - axis]));
  }

  bool is_backward;
  geometry::ConvolutionAxis axes[3];  // x first; in 2D, z has a kernel size and an output size of 1
  int64_t groups, offset_groups;
  View input;  // (N, C, [D,] H, W)
  // Contiguous, in the input's type.
  View weight;      // (O, C / groups * window) forward, (C * window, O / groups) backward
  View offset;      // (N, offset_groups * window * rank, positions), as ([dz,] dy, dx)
  View mask;        // (N, offset_groups * window, positions), or without data
  View bias;        // (O), contiguous, in the compute type, or without data
  View directions;  // (order, ...offset's shape), contiguous, in the compute type, or without data
  View samples;     // (N, O, positions): the result, or its gradient
  // Results of the backward pass. Those that are not wanted have no data.
  View input_gradient = {};   // contiguous or channels-last
  View weight_gradient = {};  // shaped as `weight`, in the compute type
  View offset_gradient = {}, mask_gradient = {};
};

}  // namespace foveal
