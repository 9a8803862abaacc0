#pragma once

#include "core/view.h"
#include "geometry/roi.h"

namespace foveal {

/// A batch of feature maps, and the factor from box coordinates to its pixels.
struct Level {
  template <typename T>
  FOVEAL_PORTABLE geometry::MapShape<T> shape() const {
    return {int32_t(map.size[2]), int32_t(map.size[3]), T(scale), stacking};
  }

  View map;  // (N, C, H, W). A scatter passes over a level with no images.
  double scale;
  geometry::Stacking stacking = {};  // if the map stands for volumes
};

}  // namespace foveal
