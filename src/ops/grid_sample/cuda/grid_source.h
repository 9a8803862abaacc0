#pragma once

#include "engines/points/cuda/sample_points.h"
#include "ops/grid_sample/job.h"

namespace foveal::cuda {

/// grid_sample's points are those of a tensor.
struct GridSource {
  template <typename Real, typename Offset, int kRank>
  FOVEAL_PORTABLE Real coordinate(Offset image, const Offset (&position)[kRank], int axis) const {
    Offset offset = image * Offset(grid.stride[0]) + axis * Offset(grid.stride[kRank + 1]);
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kRank; ++i) offset += position[i] * Offset(grid.stride[kRank - i]);
    return load(grid.as<Real>() + offset);
  }

  template <int kRank, typename Offset, typename Real>
  FOVEAL_PORTABLE void take_gradient(Offset point, int axis, Real value) const {
    store(static_cast<Real*>(gradient) + (point * kRank + axis), value);
  }

  bool is_small() const { return cuda::is_small(grid); }

  View grid, directions;
  void* gradient;
};

extern template void sample_points<2, true>(c10::Device, const PointsJob&, const GridSource&);
extern template void sample_points<3, true>(c10::Device, const PointsJob&, const GridSource&);

}  // namespace foveal::cuda
