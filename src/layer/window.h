#pragma once

#include "geometry/convolution_axis.h"
#include "layer/checks.h"

namespace foveal {

/// One axis of a convolution's window, as a caller gives it.
struct WindowOptions {
  /// The number of output positions.
  c10::SymInt checked_positions(const Checks& checks, const c10::SymInt& extent, const c10::SymInt& size) const;
  geometry::ConvolutionAxis for_kernels(int64_t size, int64_t positions) const;

  c10::SymInt stride, padding, dilation;
  bool keeps_size = false;  // padding="same"; an odd extra pixel goes at the end, as in PyTorch
};

}  // namespace foveal
