// With a fill, torchvision's bilinear transforms fade a picture's edges twice. This job turns the result of `warp` or
// `flow_warp` into theirs, for its adapter. It touches only the pixels whose taps lie partly off the picture.
#pragma once

#include "engines/points/job.h"

namespace foveal {

struct FadeJob {
  /// The weight of a sample's taps that lie on the picture, or 0 if there is nothing to fade.
  template <typename T>
  FOVEAL_PORTABLE T share_at(T x, T y) const {
    const auto covered = [](T place, T extent) {
      return geometry::greater(geometry::lesser(geometry::lesser(place + 1, extent - place), T(1)), T(0));
    };
    const T share = covered(x, T(width)) * covered(y, T(height));
    return share < 1 ? share : 0;
  }

  template <typename T>
  FOVEAL_PORTABLE T faded(T pixel, T share, int64_t channel) const {
    return share * pixel + (1 - share) * (1 - share) * T(fill.of(channel));
  }

  View warped;            // (N, C, H, W), changed in place
  int64_t height, width;  // of the input image
  Fill fill;
  View flow;                                     // (2, H, W), in the compute type, or without data
  geometry::PixelMatrix<double, 2> matrix = {};  // if there is no flow
};

/// It has no vector code, so all instruction sets share it.
FOVEAL_KERNEL_API void fade_on_cpu(const FadeJob& job);

}  // namespace foveal
