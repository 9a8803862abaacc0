// A setup kernel computes each box's sampling lattice. Then each thread handles one pack of channels of one bin.
#include "engines/regions/cuda/bins.h"
#include "engines/regions/cuda/box_sums.h"
#include "engines/regions/job.h"

namespace foveal::cuda {
namespace {

template <typename T>
struct PlannedBox {
  geometry::Lattice<T> lattice;
  int64_t image;
};

template <typename T>
struct PlanLattices : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto box = global_thread_index<int64_t>();
    if (box < boxes.count) planned[box] = {boxes.lattice(box), checked_image(boxes.batch(box), batch_size)};
  }

  RotatedRois<T> boxes;
  int64_t batch_size;
  PlannedBox<T>* planned;
};

template <typename Variant>
struct RotatedKernel : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Values = typename Variant::Values;
  using Bin = typename BinThreads<Variant>::Bin;

  /// Calls `visit(offset in the map, weight)`, and `end_row()` after each row of samples.
  template <typename Visit, typename EndRow>
  FOVEAL_PORTABLE void for_each_tap(const Bin& bin, int term, const Visit& visit, const EndRow& end_row) const {
    const geometry::Lattice<Real> lattice = planned[bin.box].lattice;
    const auto directions = Variant::kIsLean ? geometry::BoxDirections<Real>() : boxes.directions_of(bin.box, term);
    const Offset origin = offset_in<Offset>(map, Offset(planned[bin.box].image), bin.channel, 0, 0);
    const geometry::Indices rows = lattice.in_bin(1, bin.row), columns = lattice.in_bin(0, bin.column);
    FOVEAL_DEVICE_LOOP
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      FOVEAL_DEVICE_LOOP
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const auto sample = lattice.sample(Real(column), Real(row), directions);
        if (sample.y[0] < 0) continue;
        FOVEAL_DEVICE_UNROLL
        for (int tap = 0; tap < 4; ++tap)
          visit(origin + offset_in<Offset>(map, 0, 0, Offset(sample.y[tap / 2]), Offset(sample.x[tap % 2])),
                sample.weights[tap]);
      }
      end_row();
    }
  }

  FOVEAL_PORTABLE Values gather(const Bin& bin, int term) const {
    // Uses a partial sum per row, because one accumulator for a large bin would build up rounding error.
    Values sum = Values::filled(planned[bin.box].lattice.initial()), of_row = Values::filled(0);
    const auto add = [&](Offset offset, Real weight) {
      of_row.add_times(weight, Variant::read(map, offset, Offset(map.stride[1]), bin.count));
    };
    for_each_tap(bin, term, add, [&] { sum.add_times(1, of_row), of_row = Values::filled(0); });
    return sum;
  }

  FOVEAL_PORTABLE Values read_samples(const Bin& bin) const {
    return Variant::read(samples, bin.offset_in(samples), Offset(samples.stride[1]), bin.count, samples_have_vectors);
  }

  RotatedRois<Real> boxes;
  const PlannedBox<Real>* planned;
  View map, samples;
  bool samples_have_vectors;
  BinThreads<Variant> threads;
};

template <typename Variant>
struct GatherRotated : RotatedKernel<Variant> {
  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    if (!this->threads.has_work()) return;
    const auto bin = this->threads.own();
    Variant::write(this->samples, bin.offset_in(this->samples), typename Variant::Offset(this->samples.stride[1]),
                   bin.count, this->gather(bin, 0), this->samples_have_vectors);
  }
};

template <typename Variant>
struct ScatterRotated : RotatedKernel<Variant> {
  using Offset = typename Variant::Offset;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    if (!this->threads.has_work()) return;
    const auto bin = this->threads.own();
    const auto values = this->read_samples(bin);
    this->for_each_tap(
        bin, 0,
        [&](Offset offset, typename Variant::Real weight) {
          Variant::add(sums, offset, Offset(this->map.stride[1]), bin.count, values.times(weight));
        },
        [] {});
  }

  Sums sums;
};

/// One block per RoI coordinate. Here `threads` enumerates the work items of a single box.
template <typename Variant>
struct ContractRotated : RotatedKernel<Variant> {
  using Real = typename Variant::Real;
  using Shared = BoxSums<Real>;
  static constexpr int kThreads = Shared::kThreads;

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const int64_t box = block_index() / this->boxes.terms();
    const auto term = int(block_index() % this->boxes.terms());
    Real product = this->planned[box].lattice.initial();
    FOVEAL_DEVICE_LOOP
    for (typename Variant::Index item = thread_index(); item < this->threads.threads; item += kThreads) {
      auto bin = this->threads.at(item);
      bin.box = box;
      product = this->gather(bin, term).dot(this->read_samples(bin), product);
    }
    shared.store_sum(product, gradient + box * geometry::kRotatedColumns, term);
  }

  Real* gradient;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const RotatedRegionJob& job, Device device) {
  const View& map = job.levels[0].map;
  const int64_t count = job.rois.size[0];
  Memory planned;
  dispatch_compute_type(job.samples.element, [&]<typename T>(T) {
    planned = allocate_bytes(device, count * int64_t{sizeof(PlannedBox<T>)});
    launch(device, blocks_for(count),
           PlanLattices<T>{{}, job.rotated_boxes<T>(), map.size[0], static_cast<PlannedBox<T>*>(planned.get())});
  });
  const View result = job.pass == Pass::kScatter ? map : View{};
  accumulate(device, {&result, 1}, [&](std::span<const Sums> sums) {
    VariantChoice choice{job.samples.element, vector_width(map)};
    choice.require_small({&map, &job.samples});
    choice.require(job.pass != Pass::kContract && job.directions.data == nullptr && sums[0].phase == Phase::kAtomic);
    choice.visit</*kOnlyGathers=*/false, 8>([&]<typename Variant>(Variant) {
      using Real = typename Variant::Real;
      const RotatedKernel<Variant> common{{},
                                          job.rotated_boxes<Real>(),
                                          static_cast<const PlannedBox<Real>*>(planned.get()),
                                          map,
                                          job.samples,
                                          has_vectors<Variant>(job.samples),
                                          {job.samples, job.pass == Pass::kContract ? 1 : count, map.stride[1] == 1}};
      if (job.pass == Pass::kGather) {
        launch(device, common.threads.blocks(), GatherRotated<Variant>{common});
      } else if (job.pass == Pass::kScatter) {
        launch(device, common.threads.blocks(), ScatterRotated<Variant>{common, sums[0]});
      } else if constexpr (!Variant::kIsLean) {
        launch(device, count * common.boxes.terms(), ContractRotated<Variant>{common, job.rois_gradient.as<Real>()});
      }
    });
  });
}

}  // namespace foveal::cuda
