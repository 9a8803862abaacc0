// With a fill, torchvision's bilinear transforms fade a picture's edges twice. These turn the result of `warp` or
// `flow_warp` into theirs, for its adapter. They touch only the pixels whose taps lie partly off the picture.
#pragma once

#include <span>

#include "core/view.h"
#include "geometry/projection.h"

namespace foveal {

struct FadeJob {
  View warped;            // (N, C, H, W), changed in place
  int64_t height, width;  // of the input image
  std::span<const double> fill;
};

namespace cpu {

FOVEAL_KERNEL_API void fade_warp(const FadeJob& job, const geometry::PixelMatrix<double, 2>& matrix);
/// `flow` is (2, H, W).
FOVEAL_KERNEL_API void fade_flow_warp(const FadeJob& job, const View& flow);

}  // namespace cpu
}  // namespace foveal
