#pragma once

#include "engines/points/cuda/sample_points.h"

namespace foveal::cuda {

/// The backward kernel for a grid or a flow. A team reduces its point's derivatives, and stores them.
template <typename Base>
struct StoreDerivatives : Base {
  using Base::teams, Base::source;
  using Real = typename Base::Real;
  using Shared = typename Teams<typename Base::Variant>::Shared;

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const auto point = this->point_at(teams.point());
    Real derivatives[Base::kRank] = {};
    if (teams.has_point()) this->differentiate(point, derivatives);
    if (!this->job.contracts) return;
    teams.sum(derivatives, shared);
    if (!teams.is_leader()) return;
    Real* gradient = source.job.grid_gradient.template as<Real>() + source.offset_of(point);
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < Base::kRank; ++axis) store(gradient + axis * source.job.axis_stride(), derivatives[axis]);
  }
};

/// The points of a grid or a flow.
struct GridSource {
  static constexpr bool kHasSubsamples = false;
  template <typename Variant, int kRank>
  using Directions = StoredDirections<Variant>;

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

  template <typename Base>
  void backward(Device device, const Base& kernel) const {
    launch(device, kernel.teams.blocks(), StoreDerivatives<Base>{kernel});
  }

  template <typename Offset, int kRank>
  FOVEAL_PORTABLE Offset offset_of(const Point<Offset, kRank>& point) const {
    return job.offset_of(point.entry, point.number - point.entry * Offset(job.points_per_entry));
  }

  bool is_small() const { return cuda::is_small(job.grid); }

  GridJob job;
};

extern template void differentiate_points<2>(Device, const PointsJob&, const GridSource&);
extern template void differentiate_points<3>(Device, const PointsJob&, const GridSource&);

}  // namespace foveal::cuda
