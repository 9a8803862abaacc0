// Samples of a map at the points of a *source*, which is a struct with these members:
//
//     coordinate<Real>(image, position, axis)   in units in which the map spans -1 to 1; position[0] is the column
//     directions                                a view: (order, points, rank), contiguous, or without data
//     take_gradient(point, axis, value)         called once for each coordinate, if the job contracts
//     is_small()                                whether its own offsets fit the lean variants
#pragma once

#include "engines/points/cuda/point_taps.h"
#include "engines/points/cuda/teams.h"
#include "engines/points/job.h"

namespace foveal::cuda {

template <typename Variant, typename Source, int kRank, int kWidth, bool kIsBackward>
struct SamplePoints : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Taps = PointTaps<Variant, kRank, kWidth>;
  using Shared = std::conditional_t<kIsBackward, typename Teams<Variant>::Shared, Kernel::Shared>;
  static constexpr int kRegisters = registers_for<Variant>(Taps::Stencil::kTaps > 4 ? 96 : 64);

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const Index point = teams.point();
    Index rest = point;
    Offset position[kRank], sample = 0;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      position[axis] = axes[axis].take(rest);
      sample += position[axis] * Offset(job.samples.stride[kRank + 1 - axis]);
    }
    const auto image = Offset(rest), sample_stride = Offset(job.samples.stride[1]);
    sample += image * Offset(job.samples.stride[0]);

    typename Taps::Stencil stencil;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const Real coordinate = source.template coordinate<Real>(image, position, axis);
      stencil.axes[axis] = job.options.stencil<kRank, kWidth>(coordinate, extents[axis]);
    }
    const Taps taps(stencil, Taps::directions_at(source.directions, int64_t(point) * kRank, 1));
    const auto in_input = place_in<kRank>(job.input, image);

    if constexpr (!kIsBackward) {
      teams.for_each_pack([&](Offset channel, int count) {
        auto values = Variant::Values::filled(taps.blank());
        taps.gather(job.input, in_input, channel, count, values);
        Variant::write(job.samples, sample + channel * sample_stride, sample_stride, count, values,
                       samples_have_vectors);
      });
    } else {
      typename Taps::Weights products = {};
      teams.for_each_pack([&](Offset channel, int count) {
        const auto values =
            Variant::read(job.samples, sample + channel * sample_stride, sample_stride, count, samples_have_vectors);
        // The nearest pixel has no slope.
        if (kWidth > 1 && job.contracts) taps.contract(job.input, in_input, channel, count, values, products);
        if (sums.is_wanted()) taps.scatter(sums, place_in<kRank>(job.input_gradient, image), channel, count, values);
      });
      if (!job.contracts) return;
      Real slopes[kRank];
      FOVEAL_DEVICE_UNROLL
      for (int axis = 0; axis < kRank; ++axis) slopes[axis] = taps.derivative(axis, products);
      teams.sum(slopes, shared);
      FOVEAL_DEVICE_UNROLL
      for (int axis = 0; axis < kRank; ++axis) {
        if (teams.is_leader()) source.template take_gradient<kRank>(Offset(point), axis, slopes[axis]);
      }
    }
  }

  Teams<Variant> teams;
  PointsJob job;
  Source source;
  Sums sums;
  bool samples_have_vectors;
  Axis<Index> axes[kRank] = {};  // of the points, from the innermost
  Real extents[kRank] = {};
};

template <typename Work, int kRank, typename Source>
void launch_points(c10::Device device, const PointsJob& job, const Source& source, const Sums& sums) {
  int64_t points = job.samples.size[0];
  for (int axis = 0; axis < kRank; ++axis) points *= job.samples.size[2 + axis];
  const int64_t channels = job.samples.size[1];
  const View& map = sums.is_wanted() ? job.input_gradient : job.input;
  Work work{{}, {points, channels, map.stride[1] == 1}, job, source, sums, has_vectors(job.samples)};
  for (int axis = 0; axis < kRank; ++axis) {
    work.axes[axis] = Axis<typename Work::Index>(job.samples.size[kRank + 1 - axis]);
    work.extents[axis] = typename Work::Real(job.extent(axis));
  }
  launch(device, work.teams.blocks(), work);
}

/// The engine's entry point, for one pass in one rank. Each takes a while to compile, so they may stand in several
/// files.
template <int kRank, bool kIsBackward, typename Source>
void sample_points(c10::Device device, const PointsJob& job, const Source& source) {
  accumulate(device, {&job.input_gradient, 1}, [&](std::span<const Sums> sums) {
    const bool reads_input = !kIsBackward || job.contracts;
    VariantChoice choice{job.samples.element,
                         (!reads_input || has_vectors(job.input)) && has_vectors(job.input_gradient)};
    choice.require_small({&job.input, &job.samples, &job.input_gradient});
    choice.require(source.is_small() && job.order == 0 && sums[0].phase == Phase::kAtomic);
    job.with_width([&]<int kWidth>() {
      const auto launch_variant = [&]<typename Variant>(Variant) {
        launch_points<SamplePoints<Variant, Source, kRank, kWidth, kIsBackward>, kRank>(device, job, source, sums[0]);
      };
      if constexpr (kRank == 3 && kWidth == 4) {  // 64 taps do not fit the registers
        in_compute_type(choice.element, [&]<typename T>(T) { launch_variant(General<T>{}); });
      } else {
        choice.visit(launch_variant);
      }
    });
  });
}

}  // namespace foveal::cuda
