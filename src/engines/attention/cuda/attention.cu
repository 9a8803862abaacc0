// One team of threads handles one head of one query, and loops over its samples.
#include "engines/attention/job.h"
#include "engines/points/cuda/modulated_sample.h"

namespace foveal::cuda {

namespace {

/// `kHasWindow` says whether the locations are offsets.
template <typename Variant, bool kIsBackward, bool kHasWindow>
struct Attend : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Taps = PointTaps<Variant, 2, 2>;
  using Shared = typename Teams<Variant>::Shared;
  static constexpr int kRegisters = registers_for<Variant>(kIsBackward ? 96 : 64);

  struct Level {
    Offset height, width, start;
  };

  struct Head {
    FOVEAL_PORTABLE Offset at(const View& view, Offset index) const {
      return offset_in(view, image, query, head, index);
    }

    FOVEAL_PORTABLE Place<Offset, 2> place_in(const View& map, const Level& level) const {
      const auto pixel_stride = Offset(map.stride[1]);
      return {offset_in(map, image, level.start, head, Offset(0)),
              Offset(map.stride[3]),
              {pixel_stride, level.width * pixel_stride}};
    }

    Offset image, query, head;
  };

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    Index rest = teams.point();
    const Offset head = heads.take(rest), query = queries.take(rest);
    const Head own{Offset(rest), query, head};
    const auto sample_stride = Offset(job.samples.stride[3]);
    if constexpr (!kIsBackward) {
      teams.for_each_pack([&](Offset channel, int count) {
        auto values = Variant::Values::filled(0);
        Real blank = 0;
        for_each_sample(own, [&](const Level& level, Offset /*number*/, const Taps& taps, Real /*factor*/) {
          blank += taps.blank();
          taps.gather(job.value, own.place_in(job.value, level), channel, count, values);
        });
        values.add_times(1, Variant::Values::filled(blank));
        Variant::write(job.samples, own.at(job.samples, channel), sample_stride, count, values, samples_have_vectors);
      });
    } else {
      const bool contracts = job.locations_gradient.data != nullptr || job.weights_gradient.data != nullptr;
      for_each_sample(own, [&](const Level& level, Offset number, const Taps& taps, Real factor) {
        const auto gradients =
            modulated_backward(teams, shared, taps, factor, job.value, own.place_in(job.value, level), sums,
                               own.place_in(job.value_gradient, level), contracts, [&](Offset channel, int count) {
                                 return Variant::read(job.samples, own.at(job.samples, channel), sample_stride, count,
                                                      samples_have_vectors);
                               });
        if (!teams.is_leader()) return;
        if (job.weights_gradient.data != nullptr) write_any(job.weights_gradient, number, gradients.factor);
        if (job.locations_gradient.data == nullptr) return;
        write_any(job.locations_gradient, 2 * number, gradients.along[0]);
        write_any(job.locations_gradient, 2 * number + 1, gradients.along[1]);
      });
    }
  }

  /// Calls `visit(level, global sample index, taps, attention weight)`.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_sample(const Head& own, const Visit& visit) const {
    for (Offset index = 0, sample = 0; index < (kHasWindow ? 1 : Offset(job.levels)); ++index) {
      const Level level = level_at(index);
      for (const Offset end = sample + Offset(job.points_of(index)); sample < end; ++sample) {
        const Real x = read_any<Real>(job.locations, own.at(job.locations, 2 * sample));
        const Real y = read_any<Real>(job.locations, own.at(job.locations, 2 * sample + 1));
        const Real factor = read_any<Real>(job.weights, own.at(job.weights, sample));
        const Offset number = Offset(teams.point()) * Offset(job.samples_per_query()) + sample;
        const Taps taps(stencil_at(x, y, level, own.query, sample),
                        StoredDirections<Variant>::at(job.directions, 2 * number, 1), factor);
        visit(level, number, taps, factor);
      }
    }
  }

  FOVEAL_PORTABLE typename Taps::Stencil stencil_at(Real x, Real y, const Level& level, Offset query,
                                                    Offset sample) const {
    const Real width = Real(level.width), height = Real(level.height);
    if (!kHasWindow) return {{job.stencil_of_fraction(x, width), job.stencil_of_fraction(y, height)}};
    Index row = Index(query), step_x = Index(sample);
    const Offset column = columns.take(row), step_y = window_rows.take(step_x);
    return {{job.stencil_of_offset(x, width, Real(job.centre(0, column)), Real(job.from_centre(0, step_x))),
             job.stencil_of_offset(y, height, Real(job.centre(1, row)), Real(job.from_centre(1, step_y)))}};
  }

  FOVEAL_PORTABLE Level level_at(Offset index) const {
    if (job.has_levels_on_host) return levels_from_host[index];
    const int64_t height = load(job.shapes + 2 * index), width = load(job.shapes + 2 * index + 1);
    const int64_t start = load(job.starts + index);
    FOVEAL_DEVICE_ASSERT(height >= 1 && width >= 1 && (height | width) <= INT32_MAX && start >= 0 &&
                             start <= job.value.size[1] - height * width,
                         "deform_attn: a level of spatial_shapes and level_start_index does not fit value");
    return {Offset(height), Offset(width), Offset(start)};
  }

  Teams<Variant> teams;
  AttentionJob job;
  Sums sums;
  bool samples_have_vectors;
  Axis<Index> heads, queries, columns, window_rows;
  Level levels_from_host[AttentionJob::kMostLevelsFromHost] = {};
};

template <typename Variant, bool kIsBackward, bool kHasWindow>
void attend(Device device, const AttentionJob& job, const Sums& sums) {
  using Offset = typename Variant::Offset;
  using Sizes = Axis<typename Variant::Index>;
  const auto& sizes = job.samples.size;
  // A team reduces once per sample, which only shuffles allow. So it must lie in one warp whatever the strides are.
  const Teams<Variant> teams(sizes[0] * sizes[1] * sizes[2], sizes[3], /*has_adjacent_channels=*/true);
  Attend<Variant, kIsBackward, kHasWindow> work{{},
                                                teams,
                                                job,
                                                sums,
                                                has_vectors(job.samples, 3),
                                                Sizes(sizes[2]),
                                                Sizes(sizes[1]),
                                                Sizes(job.window[0].positions),
                                                Sizes(job.window[1].size)};
  for (int64_t level = 0; job.has_levels_on_host && level < job.levels; ++level) {
    work.levels_from_host[level] = {Offset(job.shapes[2 * level]), Offset(job.shapes[2 * level + 1]),
                                    Offset(job.starts[level])};
  }
  launch(device, teams.blocks(), work);
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const AttentionJob& job, Device device) {
  accumulate(device, {&job.value_gradient, 1}, [&](std::span<const Sums> sums) {
    VariantChoice choice{job.value.element, has_vectors(job.value, 3) && has_vectors(job.value_gradient, 3)};
    choice.require_small({&job.value, &job.locations, &job.weights, &job.samples});
    choice.require(job.directions.data == nullptr && sums[0].phase == Phase::kAtomic);
    choice.visit([&]<typename Variant>(Variant) {
      if (job.kind == AttentionJob::Locations::kOffsets) {
        (job.is_backward ? attend<Variant, true, true> : attend<Variant, false, true>)(device, job, sums[0]);
      } else {
        (job.is_backward ? attend<Variant, true, false> : attend<Variant, false, false>)(device, job, sums[0]);
      }
    });
  });
}

}  // namespace foveal::cuda
