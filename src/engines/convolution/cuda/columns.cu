// Deformable im2col and col2im. A team handles one kernel position, one output position and the channels of one offset
// group.
#include "engines/convolution/cuda/columns.h"
#include "engines/points/cuda/point_taps.h"
#include "engines/points/cuda/teams.h"

namespace foveal::cuda {

namespace {

template <typename Variant, int kRank, bool kIsBackward>
struct SampleColumns : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Taps = PointTaps<Variant, kRank, 2>;
  using Shared = std::conditional_t<kIsBackward, typename Teams<Variant>::Shared, Kernel::Shared>;

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    Index rest = teams.point();
    const Offset column = all_columns.take(rest), plane = Offset(rest);
    const Offset step = steps.take(rest), group = Offset(rest);
    rest = Index(column);
    const Offset position = Offset(columns.first_position) + positions.take(rest);
    const Offset image = Offset(columns.first_image) + Offset(rest);

    typename Taps::Stencil stencil;
    Index other_steps = Index(step), other_positions = Index(position);
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const int64_t base =
          job.axes[axis].base(output_axes[axis].take(other_positions), window_axes[axis].take(other_steps));
      const Offset offset = offset_in(job.offset, image, kRank * plane + kRank - 1 - axis, position, Offset(0));
      stencil.axes[axis] = job.stencil<kRank>(axis, Real(base) + read_any<Real>(job.offset, offset));
    }
    const Real factor = job.mask.data != nullptr
                            ? read_any<Real>(job.mask, offset_in(job.mask, image, plane, position, Offset(0)))
                            : Real(1);
    // Offsets into the gradients and the directions, which are contiguous.
    const auto area = Offset(job.positions());
    const Offset plane_start = (image * Offset(job.offset.size[1] / kRank) + plane) * area;
    const Offset along_x = kRank * plane_start + (kRank - 1) * area + position;
    const Taps taps(stencil, StoredDirections<Variant>::at(job.directions, along_x, -area), factor);

    const Offset first_channel = group * teams.channels, entry_stride = Offset(columns.entries.stride[0]);
    const Offset entry = offset_in(columns.entries, first_channel, step, column, Offset(0));
    const auto in_input = place_in<kRank>(job.input, image, first_channel);
    if constexpr (!kIsBackward) {
      if (!teams.has_point()) return;
      teams.for_each_pack([&](Offset channel, int count) {
        auto values = Variant::Values::filled(taps.initial());
        taps.gather(job.input, in_input, channel, count, values);
        Variant::write(columns.entries, entry + channel * entry_stride, entry_stride, count, values);
      });
    } else {
      const bool contracts = job.offset_gradient.data != nullptr || job.mask_gradient.data != nullptr;
      const auto in_sums = place_in<kRank>(job.input_gradient, image, first_channel);
      typename Taps::Weights products = {};
      teams.for_each_pack([&](Offset channel, int count) {
        if (!teams.has_point()) return;
        const auto values = Variant::Wide::read(columns.entries, entry + channel * entry_stride, entry_stride, count);
        if (contracts) taps.contract(job.input, in_input, channel, count, values, products);
        if (sums.is_wanted()) taps.scatter(sums, in_sums, channel, count, values);
      });
      if (!contracts) return;
      Real derivatives[1 + kRank];  // the mask's, and then the offsets'
      FOVEAL_DEVICE_UNROLL
      for (int i = 0; i <= kRank; ++i) derivatives[i] = taps.derivative(i - 1, products);
      teams.sum(derivatives, shared);
      if (!teams.is_leader()) return;
      if (job.mask_gradient.data != nullptr) write_any(job.mask_gradient, plane_start + position, derivatives[0]);
      if (job.offset_gradient.data == nullptr) return;
      FOVEAL_DEVICE_UNROLL
      for (int axis = 0; axis < kRank; ++axis)
        write_any(job.offset_gradient, along_x - axis * area, factor * derivatives[1 + axis]);
    }
  }

  Teams<Variant> teams;
  DeformConvJob job;
  Columns columns;
  Sums sums;
  Axis<Index> all_columns, steps, positions;
  Axis<Index> window_axes[kRank] = {}, output_axes[kRank] = {};
};

template <int kRank, bool kIsBackward>
void sample_columns(Device device, const DeformConvJob& job, const Columns& columns, const Sums& sums) {
  const int64_t channels = job.input.size[1] / job.offset_groups, count = columns.entries.size[2];
  const int width_in_group = channels % 8 == 0 ? 8 : (channels % 4 == 0 ? 4 : 1);
  VariantChoice choice{job.input.element,
                       std::min({width_in_group, vector_width(job.input), vector_width(job.input_gradient),
                                 vector_width(columns.entries, 0)})};
  choice.require_small({&job.input, &job.offset, &job.mask, &columns.entries});
  choice.require(job.directions.data == nullptr && sums.phase == Phase::kAtomic);
  choice.visit<!kIsBackward>([&]<typename Variant>(Variant) {
    using Sizes = Axis<typename Variant::Index>;
    const Teams<Variant> teams(job.offset_groups * job.window() * count, channels, columns.entries.stride[0] == 1);
    SampleColumns<Variant, kRank, kIsBackward> work{
        {}, teams, job, columns, sums, Sizes(count), Sizes(job.window()), Sizes(columns.positions)};
    for (int axis = 0; axis < kRank; ++axis) {
      work.window_axes[axis] = Sizes(job.axes[axis].size);
      work.output_axes[axis] = Sizes(job.axes[axis].positions);
    }
    launch(device, teams.blocks(), work);
  });
}

}  // namespace

void deformable_im2col(Device device, const DeformConvJob& job, const Columns& columns) {
  (job.rank() == 2 ? sample_columns<2, false> : sample_columns<3, false>)(device, job, columns, {});
}

void deformable_col2im(Device device, const DeformConvJob& job, const Columns& gradient, const Sums& sums) {
  (job.rank() == 2 ? sample_columns<2, true> : sample_columns<3, true>)(device, job, gradient, sums);
}

}  // namespace foveal::cuda
