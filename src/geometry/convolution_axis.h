#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

/// One axis of a convolution's window.
struct ConvolutionAxis {
  /// The input coordinate of kernel element `step` at output `position`, before the learned offset is added.
  FOVEAL_PORTABLE int64_t base(int64_t position, int64_t step) const {
    return position * stride - padding + step * dilation;
  }

  int64_t size, stride, padding, dilation;
  int64_t positions;  // of the output
};

}  // namespace foveal::geometry
