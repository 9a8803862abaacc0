// Samples of a map at the points of a *source*, which is a struct with these members:
//
//     locate<Real>(point)                       its coordinates, in the job's units
//     directions_at<Variant>(point)             an object like StoredDirections
//     take_gradient<Variant>(point, slopes, is_leader, sums)   called by all threads, if the job contracts
//     summed_gradient()                         the view behind those sums, or one without data
//     is_small()                                whether its own offsets fit the lean variants
#pragma once

#include "engines/points/cuda/point_taps.h"
#include "engines/points/cuda/teams.h"
#include "engines/points/job.h"

namespace foveal::cuda {

/// Copies an element of any type, or stores `otherwise` if the offset to read is negative.
FOVEAL_PORTABLE void copy_label(const View& from, int64_t from_offset, const View& to, int64_t to_offset,
                                double otherwise) {
  dispatch_element_type(from.element, [&]<typename Stored>(Stored) {
    store(to.as<Stored>() + to_offset,
          from_offset < 0 ? stored_as<Stored>(otherwise) : load(from.as<Stored>() + from_offset));
  });
}

/// One output point.
template <typename Offset, int kRank>
struct Point {
  Offset entry;
  Offset number;           // the flat index over the whole batch
  Offset position[kRank];  // the output pixel, x first
};

template <typename Variant, typename Source, int kRank, int kWidth, bool kIsBackward>
struct SamplePoints : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Taps = PointTaps<Variant, kRank, kWidth, typename Source::template Directions<Variant, kRank>>;
  using Shared = std::conditional_t<kIsBackward, typename Teams<Variant>::Shared, Kernel::Shared>;
  static constexpr int kRegisters = registers_for<Variant>(Taps::Stencil::kTaps > 4 ? 96 : 64);

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    Index rest = teams.point();
    Point<Offset, kRank> point{0, Offset(rest), {}};
    Offset sample = 0;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      point.position[axis] = axes[axis].take(rest);
      sample += point.position[axis] * Offset(job.samples.stride[kRank + 1 - axis]);
    }
    point.entry = Offset(rest);
    sample += point.entry * Offset(job.samples.stride[0]);

    const geometry::Triple<Real> coordinates = source.template locate<Real>(point);
    typename Taps::Stencil stencil;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      stencil.axes[axis] = job.options.stencil<kRank, kWidth>(coordinates.along[axis], extents[axis]);
    }
    const Taps taps(stencil, source.template directions_at<Variant>(point));
    if constexpr (kIsBackward) {
      backward(taps, point, sample, shared);
    } else if (kWidth == 1 && !Variant::kIsLean && !is_floating(job.input.element)) {
      copy_labels(taps, place_in<kRank>(job.input, point.entry), sample);
    } else {
      gather(taps, place_in<kRank>(job.input, point.entry), sample);
    }
  }

  FOVEAL_PORTABLE bool has_fill() const { return !Variant::kIsLean && job.fill.count > 0; }

  FOVEAL_PORTABLE void gather(const Taps& taps, const typename Taps::Where& in_input, Offset sample) const {
    const auto stride = Offset(job.samples.stride[1]);
    const Real off_map = has_fill() ? taps.out_of_bounds_weight(-1) : Real(0);
    teams.for_each_pack([&](Offset channel, int count) {
      auto values = Variant::Values::filled(taps.blank());
      taps.gather(job.input, in_input, channel, count, values);
      if (has_fill()) values.values[0] += Fill::times(off_map, Real(job.fill.of(channel)));
      Variant::write(job.samples, sample + channel * stride, stride, count, values, samples_have_vectors);
    });
  }

  FOVEAL_PORTABLE void copy_labels(const Taps& taps, const typename Taps::Where& in_input, Offset sample) const {
    teams.for_each_pack([&](Offset channel, int /*count*/) {
      const Offset pixel = taps.nearest_offset(in_input, channel);
      copy_label(job.input, pixel, job.samples, sample + channel * Offset(job.samples.stride[1]),
                 job.fill.of(channel) + taps.blank());
    });
  }

  FOVEAL_PORTABLE void backward(const Taps& taps, const Point<Offset, kRank>& point, Offset sample,
                                Shared& shared) const {
    const auto in_input = place_in<kRank>(job.input, point.entry);
    const auto stride = Offset(job.samples.stride[1]);
    typename Taps::Weights products = {};
    Real fill_product = 0;
    teams.for_each_pack([&](Offset channel, int count) {
      const auto values = Variant::read(job.samples, sample + channel * stride, stride, count, samples_have_vectors);
      // Nearest mode has a zero gradient for the coordinates.
      if (kWidth > 1 && job.contracts) taps.contract(job.input, in_input, channel, count, values, products);
      if (has_fill()) fill_product += values.values[0] * Real(job.fill.of(channel));
      if (sums.is_wanted())
        taps.scatter(sums, place_in<kRank>(job.input_gradient, point.entry), channel, count, values);
    });
    if (!job.contracts) return;
    constexpr int kSlopes = Variant::kIsLean || !Source::kMayProject ? kRank : 3;
    Real slopes[kSlopes];
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kSlopes; ++axis) {
      slopes[axis] = 0;
      if (axis == kRank && !job.contracts_recession()) break;
      slopes[axis] = taps.derivative(axis, products);
      if (has_fill()) slopes[axis] += Fill::times(taps.out_of_bounds_weight(axis), fill_product);
    }
    teams.sum(slopes, shared);
    const geometry::Triple<Real> gradient{{slopes[0], slopes[1], kSlopes == 3 ? slopes[kSlopes - 1] : Real(0)}};
    source.template take_gradient<Variant>(point, gradient, teams.is_leader(), source_sums);
  }

  Teams<Variant> teams;
  PointsJob job;
  Source source;
  Sums sums, source_sums;
  bool samples_have_vectors;
  Axis<Index> axes[kRank] = {};  // the output's spatial axes, x first
  Real extents[kRank] = {};
};

template <typename Work, int kRank, typename Source>
void launch_points(Device device, const PointsJob& job, const Source& source, std::span<const Sums> sums) {
  int64_t points = job.samples.size[0];
  for (int axis = 0; axis < kRank; ++axis) points *= job.samples.size[2 + axis];
  const int64_t channels = job.samples.size[1];
  const View& map = sums[0].is_wanted() ? job.input_gradient : job.input;
  Work work{{}, {points, channels, map.stride[1] == 1}, job, source, sums[0], sums[1], has_vectors(job.samples)};
  for (int axis = 0; axis < kRank; ++axis) {
    work.axes[axis] = Axis<typename Work::Index>(job.samples.size[kRank + 1 - axis]);
    work.extents[axis] = typename Work::Real(job.extent(axis));
  }
  launch(device, work.teams.blocks(), work);
}

/// The engine's entry point, for one pass and one rank. Instantiations compile slowly, so they can be split across
/// files.
template <int kRank, bool kIsBackward, typename Source>
void sample_points(Device device, const PointsJob& job, const Source& source) {
  const View summed[] = {job.input_gradient, source.summed_gradient()};
  accumulate(device, summed, [&](std::span<const Sums> sums) {
    const bool reads_input = !kIsBackward || job.contracts;
    const bool is_whole = !is_floating(job.samples.element);
    VariantChoice choice{is_whole ? Element::kUInt8 : job.samples.element,
                         (!reads_input || has_vectors(job.input)) && has_vectors(job.input_gradient)};
    choice.require_small({&job.input, &job.samples, &job.input_gradient});
    choice.require(source.is_small() && job.order == 0 && job.fill.count == 0 && sums[0].phase == Phase::kAtomic);
    job.with_width([&]<int kWidth>() {
      const auto launch_variant = [&]<typename Variant>(Variant) {
        launch_points<SamplePoints<Variant, Source, kRank, kWidth, kIsBackward>, kRank>(device, job, source, sums);
      };
      if constexpr (kRank == 3 && kWidth == 4) {  // 64 taps do not fit in registers
        dispatch_compute_type(choice.element, [&]<typename T>(T) { launch_variant(General<T>{}); });
      } else {
        choice.visit(launch_variant);
      }
    });
  });
}

/// For any pass and rank.
template <typename Source>
void sample_points(Device device, const PointsJob& job, const Source& source) {
  if (job.is_backward) {
    job.rank() == 2 ? sample_points<2, true>(device, job, source) : sample_points<3, true>(device, job, source);
  } else {
    job.rank() == 2 ? sample_points<2, false>(device, job, source) : sample_points<3, false>(device, job, source);
  }
}

}  // namespace foveal::cuda
