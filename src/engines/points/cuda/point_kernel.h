// What the kernels that sample a map share. Their points come from a *source*, which is a struct with these members:
//
//     locate<Real>(point)             the point's coordinates, in the job's units
//     directions_at<Variant>(point)   an object like StoredDirections
//     kHasSubsamples                  whether it can antialias, and so has first_subsample<Real>(point)
//     is_small()                      whether its own offsets fit the lean variants
//     backward(device, kernel)        launches a kernel that extends a BackwardKernel, and takes its derivatives
#pragma once

#include "engines/points/cuda/point_taps.h"
#include "engines/points/cuda/teams.h"
#include "engines/points/job.h"

namespace foveal::cuda {

/// One output point.
template <typename Offset, int kRank>
struct Point {
  Offset entry;
  Offset number;           // the flat index over the whole batch
  Offset position[kRank];  // the output pixel, x first
  geometry::Subsample subsample = {};
};

template <typename OwnVariant, typename Source, int kOwnRank, int kWidth>
struct PointKernel : Kernel {
  static constexpr int kRank = kOwnRank;
  using Variant = OwnVariant;
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Values = typename Variant::Values;
  using Taps = PointTaps<Variant, kRank, kWidth, typename Source::template Directions<Variant, kRank>>;
  using OwnPoint = Point<Offset, kRank>;

  PointKernel(const PointsJob& job, const Source& source)
      : job(job), source(source), samples_have_vectors(has_vectors<Variant>(job.samples)) {
    for (int axis = 0; axis < kRank; ++axis) {
      axes[axis] = Axis<Index>(job.samples.size[kRank + 1 - axis]);
      extents[axis] = Real(job.extent(axis));
    }
  }

  int64_t points_per_entry() const { return job.samples.elements() / job.samples.size[0] / job.samples.size[1]; }

  /// `map` is the tensor whose layout decides how threads are best arranged.
  Teams<Variant> teams_for(const View& map) const {
    return {job.samples.size[0] * points_per_entry(), job.samples.size[1], map.stride[1] == 1};
  }

  FOVEAL_PORTABLE OwnPoint point_at(Index number) const {
    OwnPoint point{0, Offset(number), {}};
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) point.position[axis] = axes[axis].take(number);
    point.entry = Offset(number);
    return point;
  }

  FOVEAL_PORTABLE Offset offset_in_samples(const OwnPoint& point, Offset channel) const {
    Offset offset = point.entry * Offset(job.samples.stride[0]) + channel * Offset(job.samples.stride[1]);
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis)
      offset += point.position[axis] * Offset(job.samples.stride[kRank + 1 - axis]);
    return offset;
  }

  FOVEAL_PORTABLE Taps taps_at(const OwnPoint& point) const {
    const geometry::Triple<Real> coordinates = source.template locate<Real>(point);
    typename Taps::Stencil stencil;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      stencil.axes[axis] = job.options.stencil<kRank, kWidth>(coordinates.along[axis], extents[axis]);
    }
    return Taps(stencil, source.template directions_at<Variant>(point));
  }

  /// Only points at the map's edge or beyond it pay for a fill.
  FOVEAL_PORTABLE bool shows_fill(const Taps& taps) const { return job.fill.count > 0 && !taps.is_inside(); }
  FOVEAL_PORTABLE Real fill_weight(const Taps& taps) const {
    return shows_fill(taps) ? taps.out_of_bounds_weight(-1) : 0;
  }

  FOVEAL_PORTABLE Values fill_of(Offset channel, int count) const {
    Values fill;
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < Variant::kPack; ++k) fill.values[k] = k < count ? Real(job.fill.of(channel + k)) : Real(0);
    return fill;
  }

  FOVEAL_PORTABLE Values sample(const OwnPoint& point, const Taps& taps, Real fill_weight, Offset channel,
                                int count) const {
    Values values = Values::filled(taps.initial());
    taps.gather(job.input, place_in<kRank>(job.input, point.entry), channel, count, values);
    if (fill_weight != 0) values.add_times(fill_weight, fill_of(channel, count));
    return values;
  }

  /// The mean of sample() over the point's subsamples.
  FOVEAL_PORTABLE Values average(OwnPoint point, Offset channel, int count) const {
    point.subsample = source.template first_subsample<Real>(point);
    double sums[Variant::kPack] = {};  // because thousands of terms would drift in float32
    Values values;
    FOVEAL_DEVICE_LOOP
    do {
      const Taps taps = taps_at(point);
      values = sample(point, taps, fill_weight(taps), channel, count);
      FOVEAL_DEVICE_UNROLL
      for (int k = 0; k < Variant::kPack; ++k) sums[k] += values.values[k];
    } while (point.subsample.advance());
    FOVEAL_DEVICE_UNROLL
    for (int k = 0; k < Variant::kPack; ++k) values.values[k] = Real(sums[k]) / Real(point.subsample.total());
    return values;
  }

  PointsJob job;
  Source source;
  bool samples_have_vectors;
  Axis<Index> axes[kRank];  // the output's spatial axes, x first
  Real extents[kRank];
};

/// Adds what the backward kernels share.
template <typename Variant, typename Source, int kRank, int kWidth,
          typename Base = PointKernel<Variant, Source, kRank, kWidth>>
struct BackwardKernel : Base {
  using Base::job;
  using Real = typename Base::Real;
  using Offset = typename Base::Offset;
  /// Left alone, ptxas takes up to 240 to hoist all of a stencil's loads, which leaves too few warps for the atomics.
  static constexpr int kRegisters = !Variant::kIsLean ? 255 : (Base::Taps::Stencil::kTaps <= 4 ? 96 : 168);

  BackwardKernel(const PointsJob& own, const Source& source, const Sums& sums)
      : Base(own, source), teams(this->teams_for(sums.is_wanted() ? own.input_gradient : own.input)), sums(sums) {}

  /// Scatters this member's channels of a point into `sums`, if that is wanted. If the job contracts, it also sets
  /// `derivatives` to their share of the coordinates' gradient. A derivative beyond the rank is the recession's.
  template <int kDerivatives>
  FOVEAL_PORTABLE void differentiate(const typename Base::OwnPoint& point, Real (&derivatives)[kDerivatives]) const {
    const typename Base::Taps taps = this->taps_at(point);
    const bool shows_fill = job.contracts && this->shows_fill(taps);
    typename Base::Taps::Weights products = {};
    Real fill_product = 0;
    teams.for_each_pack([&](Offset channel, int count) {
      auto values = Variant::read(job.samples, this->offset_in_samples(point, channel), Offset(job.samples.stride[1]),
                                  count, this->samples_have_vectors);
      if (point.subsample.total() > 1) values = values.times(Real(1) / Real(point.subsample.total()));
      // Nearest mode has a zero gradient for the coordinates.
      if (kWidth > 1 && job.contracts)
        taps.contract(job.input, place_in<kRank>(job.input, point.entry), channel, count, values, products);
      if (shows_fill) fill_product = values.dot(this->fill_of(channel, count), fill_product);
      if (sums.is_wanted())
        taps.scatter(sums, place_in<kRank>(job.input_gradient, point.entry), channel, count, values);
    });
    if (!job.contracts) return;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kDerivatives; ++axis) {
      if (axis == kRank && !job.contracts_recession()) break;
      derivatives[axis] = taps.derivative(axis, products);
      if (shows_fill) derivatives[axis] += Fill::times(taps.out_of_bounds_weight(axis), fill_product);
    }
  }

  Teams<Variant> teams;
  Sums sums;
};

}  // namespace foveal::cuda
