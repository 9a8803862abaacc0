// A team takes one step of the window, for one output position and the channels of one offset group.
#include "engines/points/cuda/modulated_sample.h"
#include "ops/deform_conv2d/cuda/columns.h"

namespace foveal::cuda {

namespace {

template <typename Variant, bool kIsBackward>
struct SampleColumns : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Taps = PointTaps<Variant, 2, 2>;
  using Shared = std::conditional_t<kIsBackward, typename Teams<Variant>::Shared, Kernel::Shared>;
  static constexpr int kRegisters = registers_for<Variant>(kIsBackward ? 96 : 64);

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    Index rest = teams.point();
    const Offset column = all_columns.take(rest), plane = Offset(rest);
    const Offset step_x = window_columns.take(rest), step_y = window_rows.take(rest), group = Offset(rest);
    rest = Index(column);
    const Offset position = Offset(columns.first_position) + positions.take(rest);
    const Offset image = Offset(columns.first_image) + Offset(rest);
    rest = Index(position);
    const Offset x = output_columns.take(rest), y = Offset(rest);

    const Real dy = read_any<Real>(job.offset, offset_in(job.offset, image, 2 * plane, y, x));
    const Real dx = read_any<Real>(job.offset, offset_in(job.offset, image, 2 * plane + 1, y, x));
    const Real factor =
        job.mask.data != nullptr ? read_any<Real>(job.mask, offset_in(job.mask, image, plane, y, x)) : Real(1);
    // Among contiguous planes, as the gradients and the directions are.
    const Offset area = Offset(job.samples.size[2]) * Offset(job.samples.size[3]);
    const Offset plane_start = (image * Offset(job.offset.size[1] / 2) + plane) * area;
    const Offset along_y = 2 * plane_start + position;
    const Taps taps(job.stencil(Real(job.y.base(y, step_y)) + dy, Real(job.x.base(x, step_x)) + dx),
                    Taps::directions_at(job.directions, along_y + area, -area), factor);

    const Offset first_channel = group * teams.channels, entry_stride = Offset(columns.entries.stride[0]);
    const Offset entry =
        offset_in(columns.entries, first_channel, step_y * Offset(job.x.size) + step_x, column, Offset(0));
    const auto in_input = place_in<2>(job.input, image, first_channel);
    if constexpr (!kIsBackward) {
      teams.for_each_pack([&](Offset channel, int count) {
        auto values = Variant::Values::filled(taps.blank());
        taps.gather(job.input, in_input, channel, count, values);
        Variant::Wide::write(columns.entries, entry + channel * entry_stride, entry_stride, count, values);
      });
    } else {
      const bool contracts = job.offset_gradient.data != nullptr || job.mask_gradient.data != nullptr;
      const auto gradients = modulated_backward(
          teams, shared, taps, factor, job.input, in_input, sums, place_in<2>(job.input_gradient, image, first_channel),
          contracts, [&](Offset channel, int count) {
            return Variant::Wide::read(columns.entries, entry + channel * entry_stride, entry_stride, count);
          });
      if (!teams.is_leader()) return;
      if (job.mask_gradient.data != nullptr) write_any(job.mask_gradient, plane_start + position, gradients.factor);
      if (job.offset_gradient.data == nullptr) return;
      write_any(job.offset_gradient, along_y, gradients.y);
      write_any(job.offset_gradient, along_y + area, gradients.x);
    }
  }

  Teams<Variant> teams;
  DeformConvJob job;
  Columns columns;
  Sums sums;
  Axis<Index> all_columns, window_columns, window_rows, positions, output_columns;
};

template <bool kIsBackward>
void sample_columns(c10::Device device, const DeformConvJob& job, const Columns& columns, const Sums& sums) {
  const int64_t channels = job.input.size[1] / job.offset_groups, count = columns.entries.size[2];
  VariantChoice choice{job.input.element, channels % 4 == 0 && has_vectors(job.input) &&
                                              has_vectors(job.input_gradient) && has_vectors(columns.entries, 0)};
  choice.require_small({&job.input, &job.offset, &job.mask, &columns.entries});
  choice.require(job.directions.data == nullptr && sums.phase == Phase::kAtomic);
  choice.visit([&]<typename Variant>(Variant) {
    using Sizes = Axis<typename Variant::Index>;
    const Teams<Variant> teams(job.offset_groups * job.window() * count, channels, columns.entries.stride[0] == 1);
    launch(device, teams.blocks(),
           SampleColumns<Variant, kIsBackward>{{},
                                               teams,
                                               job,
                                               columns,
                                               sums,
                                               Sizes(count),
                                               Sizes(job.x.size),
                                               Sizes(job.y.size),
                                               Sizes(columns.positions),
                                               Sizes(job.samples.size[3])});
  });
}

}  // namespace

void fill_columns(c10::Device device, const DeformConvJob& job, const Columns& columns) {
  sample_columns<false>(device, job, columns, {});
}

void take_columns_back(c10::Device device, const DeformConvJob& job, const Columns& gradient, const Sums& sums) {
  sample_columns<true>(device, job, gradient, sums);
}

}  // namespace foveal::cuda
