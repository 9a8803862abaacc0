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

  View map;  // (N, C, H, W). A scatter skips a level with N = 0.
  double scale;
  geometry::Stacking stacking = {};  // for a volume that is flattened to (N, C, D * H, W)
};

/// The tile of each box's bin grid that a job computes. Axis 0 is x.
struct BinTile {
  bool is_whole() const { return count[0] == all[0] && count[1] == all[1]; }

  /// Crops a (K, C, PH, PW) view to this tile. That of an absent tensor is returned unchanged.
  View of(View bins) const {
    if (bins.rank == 0) return bins;
    // An empty tensor has no data to move, but its sizes still shape the tables of taps.
    if (bins.data != nullptr) bins.data = bins.address(first[1] * bins.stride[2] + first[0] * bins.stride[3]);
    bins.size[2] = count[1], bins.size[3] = count[0];
    return bins;
  }

  int64_t first[2], count[2], all[2];
};

}  // namespace foveal
