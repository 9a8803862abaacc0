#pragma once

#include "engines/points/cuda/sample_points.h"

namespace foveal::cuda {

/// The points of a grid or a flow.
struct GridSource {
  template <typename Variant, int kRank>
  using Directions = StoredDirections<Variant>;
  static constexpr bool kMayProject = false;

  template <typename Real, typename Offset, int kRank>
  FOVEAL_PORTABLE geometry::Triple<Real> locate(const Point<Offset, kRank>& point) const {
    const View& grid = job.grid;
    Offset offset = point.entry * Offset(grid.stride[0]);
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) offset += point.position[axis] * Offset(grid.stride[kRank - axis]);
    geometry::Triple<Real> coordinates{};
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const Real value = load(grid.as<Real>() + (offset + axis * Offset(grid.stride[kRank + 1])));
      const Real own = std::isnan(job.nan_coordinate) ? value : job.placed(value);
      coordinates.along[axis] = job.is_flow ? Real(point.position[axis]) + own : own;
    }
    return coordinates;
  }

  template <typename Variant, typename Offset, int kRank>
  FOVEAL_PORTABLE StoredDirections<Variant> directions_at(const Point<Offset, kRank>& point) const {
    return StoredDirections<Variant>::at(job.directions, offset_of(point), job.axis_stride());
  }

  template <typename Variant, typename Offset, int kRank, typename Real>
  FOVEAL_PORTABLE void take_gradient(const Point<Offset, kRank>& point, const geometry::Triple<Real>& gradient,
                                     bool is_leader, const Sums& /*sums*/) const {
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const Offset offset = offset_of(point) + axis * Offset(job.axis_stride());
      if (is_leader) store(job.grid_gradient.as<Real>() + offset, gradient.along[axis]);
    }
  }

  template <typename Offset, int kRank>
  FOVEAL_PORTABLE Offset offset_of(const Point<Offset, kRank>& point) const {
    return job.offset_of(point.entry, point.number - point.entry * Offset(job.points_per_entry));
  }

  View summed_gradient() const { return {}; }
  bool is_small() const { return cuda::is_small(job.grid); }

  GridJob job;
};

extern template void sample_points<2, true>(Device, const PointsJob&, const GridSource&);
extern template void sample_points<3, true>(Device, const PointsJob&, const GridSource&);

}  // namespace foveal::cuda
