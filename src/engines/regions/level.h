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

/// The bins of each box that a job's samples hold. Axis 0 is x.
struct BinTile {
  bool is_whole() const { return count[0] == all[0] && count[1] == all[1]; }

  /// Its part of a (K, C, rows, columns) view, which may be without data.
  View of(View bins) const {
    if (bins.data == nullptr) return bins;
    bins.data = bins.address(first[1] * bins.stride[2] + first[0] * bins.stride[3]);
    bins.size[2] = count[1], bins.size[3] = count[0];
    return bins;
  }

  int64_t first[2], count[2], all[2];
};

}  // namespace foveal
