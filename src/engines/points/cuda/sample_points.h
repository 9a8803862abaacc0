// The point engine's entry points, which choose a kernel, and its forward kernel for all but uint8 pictures.
#pragma once

#include "engines/points/cuda/fill.h"
#include "engines/points/cuda/picture_tiles.h"
#include "engines/points/labels.h"

namespace foveal::cuda {

/// Copies an element of any type, or stores `otherwise` if the offset to read is negative.
FOVEAL_PORTABLE void copy_label(const View& from, int64_t from_offset, const View& to, int64_t to_offset,
                                double otherwise) {
  dispatch_element_type(from.element, [&]<typename Stored>(Stored) {
    store(to.as<Stored>() + to_offset,
          from_offset < 0 ? stored_as<Stored>(otherwise) : load(from.as<Stored>() + from_offset));
  });
}

template <typename Variant, typename Source, int kRank, int kWidth>
struct GatherPoints : PointKernel<Variant, Source, kRank, kWidth> {
  using Base = PointKernel<Variant, Source, kRank, kWidth>;
  using Base::job;
  using Offset = typename Base::Offset;

  GatherPoints(const PointsJob& own, const Source& source) : Base(own, source), teams(this->teams_for(own.input)) {}

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    if (!teams.has_point()) return;
    const auto point = this->point_at(teams.number());
    const auto write = [&](Offset channel, int count, const auto& values) {
      Variant::write(job.samples, this->offset_in_samples(point, channel), Offset(job.samples.stride[1]), count, values,
                     this->samples_have_vectors);
    };
    if constexpr (Source::kHasSubsamples && !Variant::kIsLean) {
      if (job.averages) {
        return teams.for_each_pack(
            [&](Offset channel, int count) { write(channel, count, this->average(point, channel, count)); });
      }
    }
    const auto taps = this->taps_at(point);
    if (kWidth == 1 && !Variant::kIsLean && !is_floating(job.input.element)) {
      return teams.for_each_pack([&](Offset channel, int /*count*/) {
        copy_label(job.input, taps.offset_or_none(place_in<kRank>(job.input, point.entry), 0, channel), job.samples,
                   this->offset_in_samples(point, channel), job.fill.of(channel) + taps.initial());
      });
    }
    const auto fill_weight = this->fill_weight(taps);
    teams.for_each_pack([&](Offset channel, int count) {
      write(channel, count, this->sample(point, taps, fill_weight, channel, count));
    });
  }

  Teams<Variant> teams;
};

template <typename T, typename Source, int kRank>
struct VoteOnLabels : PointKernel<General<T>, Source, kRank, 2> {
  using Base = PointKernel<General<T>, Source, kRank, 2>;
  using Base::job;

  VoteOnLabels(const PointsJob& own, const Source& source) : Base(own, source), teams(this->teams_for(own.input)) {}

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    if (!teams.has_point()) return;
    const auto point = this->point_at(teams.number());
    const LabelTaps<T, kRank> taps(job, this->source.template locate<T>(point));
    teams.for_each_pack([&](int64_t channel, int /*count*/) {
      const int64_t plane = place_in<kRank>(job.input, point.entry, channel).origin;
      dispatch_element_type(job.input.element, [&]<typename Stored>(Stored) {
        store(job.samples.template as<Stored>() + this->offset_in_samples(point, channel),
              taps.winner(job, job.input.template as<Stored>() + plane, job.fill.of(channel)));
      });
    });
  }

  Teams<General<T>> teams;
};

template <typename Source>
VariantChoice choice_for(const PointsJob& job, const Source& source) {
  const bool reads_input = !job.is_backward || job.contracts;
  VariantChoice choice{is_floating(job.samples.element) ? job.samples.element : Element::kUInt8,
                       std::min(vector_width(reads_input ? job.input : View()), vector_width(job.input_gradient))};
  choice.require_small({&job.input, &job.samples, &job.input_gradient});
  choice.require(source.is_small() && job.order == 0 && !job.options.is_spline);
  return choice;
}

/// Calls `body.template operator()<Variant, kWidth>()`.
template <int kRank, bool kOnlyGathers, typename Body>
void with_variant(const PointsJob& job, const VariantChoice& choice, const Body& body) {
  job.with_width([&]<int kWidth>() {
    if constexpr (kRank == 3 && kWidth == 4) {  // 64 taps do not fit in registers
      dispatch_compute_type(choice.element, [&]<typename T>(T) { body.template operator()<General<T>, kWidth>(); });
    } else {
      choice.visit<kOnlyGathers>([&]<typename Variant>(Variant) { body.template operator()<Variant, kWidth>(); });
    }
  });
}

template <int kRank, typename Source>
void gather_points(Device device, const PointsJob& job, const Source& source) {
  VariantChoice choice = choice_for(job, source);
  if (job.options.vote != Interpolation::Vote::kNone) {
    return dispatch_compute_type(choice.element, [&]<typename T>(T) {
      const VoteOnLabels<T, Source, kRank> work(job, source);
      launch(device, work.teams.blocks(), work);
    });
  }
  if constexpr (kRank == 2) {
    const bool is_picture = job.samples.element == Element::kUInt8 && job.samples.size[1] <= kMostPictureChannels;
    const bool fills_tiles = std::min(job.samples.size[2], job.samples.size[3]) >= 8;
    if (is_picture && choice.is_lean && takes_route(Route::kPictureTiles, fills_tiles)) {
      return job.with_width([&]<int kWidth>() {
        job.averages ? SamplePicture<Source, kWidth, Source::kHasSubsamples>(job, source).start(device)
                     : SamplePicture<Source, kWidth, false>(job, source).start(device);
      });
    }
  }
  choice.require(!job.averages);
  with_variant<kRank, true>(job, choice, [&]<typename Variant, int kWidth>() {
    const GatherPoints<Variant, Source, kRank, kWidth> work(job, source);
    launch(device, work.teams.blocks(), work);
  });
}

/// Its instantiations compile slowly, so a source can give them a file of their own.
template <int kRank, typename Source>
void differentiate_points(Device device, const PointsJob& job, const Source& source) {
  accumulate(device, {&job.input_gradient, 1}, [&](std::span<const Sums> sums) {
    VariantChoice choice = choice_for(job, source);
    choice.require(sums[0].phase == Phase::kAtomic && !job.averages);
    with_variant<kRank, false>(job, choice, [&]<typename Variant, int kWidth>() {
      source.backward(device, BackwardKernel<Variant, Source, kRank, kWidth>(job, source, sums[0]));
    });
  });
}

/// For any pass and rank.
template <typename Source>
void sample_points(Device device, PointsJob job, const Source& source) {
  const Memory fill = move_to_device(device, job.fill);
  if (job.is_backward) {
    job.rank() == 2 ? differentiate_points<2>(device, job, source) : differentiate_points<3>(device, job, source);
  } else {
    job.rank() == 2 ? gather_points<2>(device, job, source) : gather_points<3>(device, job, source);
  }
}

}  // namespace foveal::cuda
