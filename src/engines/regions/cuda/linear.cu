// CUDA kernels for the RoI operators that are linear in the features. They read precomputed tap tables.
#include <algorithm>
#include <vector>

#include "engines/regions/cuda/bins.h"
#include "engines/regions/cuda/box_sums.h"
#include "engines/regions/cuda/tap_tables.h"

namespace foveal::cuda {

namespace {

/// The arguments and helpers shared by the gather, scatter and contraction kernels.
template <typename Variant>
struct RegionKernel : Kernel {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;
  using Values = typename Variant::Values;
  using Bin = typename BinThreads<Variant>::Bin;
  /// Left alone, ptxas takes over 100 to hoist a planar pack's loads. With 80, some architectures spill.
  static constexpr int kRegistersOfHotKernels = Variant::kIsLean ? 96 : 255;

  RegionKernel(const LinearRegionJob& job, const TapTables<Real>& tables, std::span<const Sums> level_sums)
      : tables(tables),
        samples(job.samples),
        groups(Offset(job.groups())),
        samples_have_vectors(has_vectors<Variant>(job.samples)) {
    samples.data = samples.address(tables.first_box * samples.stride[0]);
    for (size_t level = 0; level < job.levels.size(); ++level) maps[level] = job.levels[level].map;
    std::copy(level_sums.begin(), level_sums.end(), sums);
  }

  /// Accumulates a pack of channels of `view` over the outer product of the `y` and `x` taps. The x taps stay in
  /// registers across rows. `kPartialSums` uses partial sums to limit the rounding error of large bins, at the cost of
  /// one more pack of registers.
  template <bool kPartialSums>
  FOVEAL_PORTABLE static void add_taps(const TapTable<Real>& table, Line y, Line x, const View& view, Offset origin,
                                       Offset channel_stride, int count, bool is_vector, Values& sum) {
    constexpr int kUnroll = 4;
    const auto row_stride = Offset(view.stride[2]), column_stride = Offset(view.stride[3]);
    FOVEAL_DEVICE_LOOP
    for (int32_t first = 0; first < x.count; first += kUnroll) {
      TableTap<Real> columns[kUnroll] = {};
      FOVEAL_DEVICE_UNROLL
      for (int j = 0; j < kUnroll; ++j) {
        if (first + j < x.count) columns[j] = load(table.taps + (x.first + first + j));
      }
      Values part = kPartialSums ? Values::filled(0) : sum;
      FOVEAL_DEVICE_LOOP
      for (int32_t i = 0; i < y.count; ++i) {
        const TableTap<Real> row = load(table.taps + (y.first + i));
        FOVEAL_DEVICE_UNROLL
        for (int j = 0; j < kUnroll; ++j) {
          const Offset offset = origin + row.index * row_stride + columns[j].index * column_stride;
          part.add_times(row.weight * columns[j].weight,
                         Variant::read(view, offset, channel_stride, first + j < x.count ? count : 0, is_vector));
        }
      }
      kPartialSums ? sum.add_times(1, part) : void(sum = part);
    }
  }

  FOVEAL_PORTABLE Offset origin_of(const Bin& bin, const AxisHeader& box) const {
    const Offset group = groups > 1 ? bin.row * Offset(samples.size[3]) + bin.column : 0;
    return offset_in<Offset>(maps[box.level], box.image, bin.channel * groups + group, 0, 0);
  }

  FOVEAL_PORTABLE void add_bin(const Bin& bin, const AxisHeader& box, int32_t slot, Values& sum) const {
    const View& map = maps[box.level];
    const TapTable<Real>& table = tables.by_bin;
    add_taps<true>(table, table.line(slot, 0, int32_t(bin.row)), table.line(slot, 1, int32_t(bin.column)), map,
                   origin_of(bin, box), groups * Offset(map.stride[1]), bin.count, /*is_vector=*/true, sum);
  }

  FOVEAL_PORTABLE Values read_samples(const Bin& bin) const {
    return Variant::read(samples, bin.offset_in(samples), Offset(samples.stride[1]), bin.count, samples_have_vectors);
  }

  /// The number of separable terms per box in a gather or a scatter.
  FOVEAL_PORTABLE int32_t terms() const { return Variant::kIsLean ? 1 : tables.terms; }

  TapTables<Real> tables;
  View samples;  // (K, C, PH, PW), starting at tables.first_box
  Offset groups;
  bool samples_have_vectors;
  View maps[kMaxLevels];
  Sums sums[kMaxLevels];
};

template <typename Variant, typename Base = RegionKernel<Variant>>
struct GatherBins : Base {
  static constexpr int kRegisters = Base::kRegistersOfHotKernels;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    if (!threads.has_work()) return;
    const auto bin = threads.own();
    const int32_t slot = int32_t(bin.box) * this->terms();
    const AxisHeader box = this->tables.header(slot);
    auto sum = Variant::Values::filled(box.is_finite != 0 ? 0 : NAN);
    for (int32_t term = 0; term < this->terms(); ++term) this->add_bin(bin, box, slot + term, sum);
    const View& results = this->samples;
    Variant::write(results, bin.offset_in(results), typename Base::Offset(results.stride[1]), bin.count, sum,
                   this->samples_have_vectors);
  }

  BinThreads<Variant> threads;
};

/// The position-sensitive scatter, with a thread per bin. Each bin has its own planes, so a box's bins share no pixel.
template <typename Variant, typename Base = RegionKernel<Variant>>
struct ScatterBins : Base {
  using Offset = typename Base::Offset;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    if (!threads.has_work()) return;
    const auto bin = threads.own();
    const int32_t first_slot = int32_t(bin.box) * this->terms();
    const AxisHeader box = this->tables.header(first_slot);
    const View& map = this->maps[box.level];
    const auto& table = this->tables.by_bin;
    const auto values = this->read_samples(bin);
    const Offset origin = this->origin_of(bin, box), channel_stride = this->groups * Offset(map.stride[1]);
    for (int32_t slot = first_slot; slot < first_slot + this->terms(); ++slot) {
      const Line y = table.line(slot, 0, int32_t(bin.row)), x = table.line(slot, 1, int32_t(bin.column));
      for (int32_t i = 0; i < y.count; ++i) {
        const auto row = load(table.taps + (y.first + i));
        FOVEAL_DEVICE_LOOP
        for (int32_t j = 0; j < x.count; ++j) {
          const auto column = load(table.taps + (x.first + j));
          Variant::add(this->sums[box.level], origin + offset_in<Offset>(map, 0, 0, row.index, column.index),
                       channel_stride, bin.count, values.times(row.weight * column.weight));
        }
      }
    }
  }

  BinThreads<Variant> threads;
};

/// The default scatter. A thread sums all of a box's contributions to one pixel in registers, then does one atomic add.
template <typename Variant, typename Base = RegionKernel<Variant>>
struct ScatterPixels : Base {
  using Offset = typename Base::Offset;
  using Index = typename Base::Index;
  static constexpr int kRegisters = Base::kRegistersOfHotKernels;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    uint32_t slot_number = block_index();
    const int32_t part = parts.take(slot_number), slot = int32_t(slot_number);
    const AxisHeader box = this->tables.header(slot, 0);
    const auto rows = Index(box.pixels), columns = Index(this->tables.header(slot, 1).pixels);
    const View &map = this->maps[box.level], &gradient = this->samples;
    const auto& table = this->tables.by_pixel;
    const bool packs_are_innermost = Variant::kVectors || map.stride[1] == 1;
    const Index items = rows * columns * packs.divider.divisor, step = Index(parts.divider.divisor) * Kernel::kThreads;
    FOVEAL_DEVICE_LOOP
    for (Index item = Index(part) * Kernel::kThreads + thread_index(); item < items; item += step) {
      Index rest = item;
      Offset pack = packs_are_innermost ? packs.take(rest) : 0;
      const Line x = table.line(slot, 1, int32_t(rest % columns));
      rest /= columns;
      if (!packs_are_innermost) pack = Offset(rest / rows), rest %= rows;
      const Line y = table.line(slot, 0, int32_t(rest));
      const Offset channel = pack * Variant::kPack;
      const int count = pack_size<Variant>(channel, gradient.size[1]);
      auto sum = Variant::Values::filled(0);
      Base::template add_taps<false>(table, y, x, gradient,
                                     offset_in<Offset>(gradient, slot / this->terms(), channel, 0, 0),
                                     Offset(gradient.stride[1]), count, this->samples_have_vectors, sum);
      Variant::add(this->sums[box.level], offset_in<Offset>(map, box.image, channel, y.lowest, x.lowest),
                   Offset(map.stride[1]), count, sum);
    }
  }

  Axis<uint32_t> parts;  // the blocks of one slot
  Axis<Index> packs;
};

template <typename Variant, typename Base = RegionKernel<Variant>>
struct ContractCorners : Base {
  using Real = typename Base::Real;
  using Index = typename Base::Index;
  using Shared = BoxSums<Real>;
  static constexpr int kThreads = Shared::kThreads;

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const int32_t per_corner = Variant::kIsLean ? 1 : this->tables.terms / corners;
    const int32_t slot = int32_t(block_index()) * per_corner, own_box = int32_t(block_index()) / corners;
    const AxisHeader box = this->tables.header(slot);
    Real product = box.is_finite != 0 ? 0 : NAN;
    FOVEAL_DEVICE_LOOP
    for (Index item = thread_index(); item < one_box.threads; item += kThreads) {
      auto bin = one_box.at(item);
      bin.box = own_box;
      auto derivative = Variant::Values::filled(0);
      for (int32_t term = 0; term < per_corner; ++term) this->add_bin(bin, box, slot + term, derivative);
      product = derivative.dot(this->read_samples(bin), product);
    }
    shared.store_sum(product, gradient + (this->tables.first_box + own_box) * (1 + corners),
                     int32_t(block_index()) % corners);
  }

  BinThreads<Variant> one_box;
  int32_t corners;  // the coordinates of a box
  Real* gradient;
};

template <typename Variant, bool kGathers>
void run_pass(Device device, const LinearRegionJob& job, std::span<const Sums> sums) {
  using Real = typename Variant::Real;
  const bool goes_by_pixel = job.pass == Pass::kScatter && job.groups() == 1;
  const bool has_adjacent_channels = job.groups() == 1 && job.levels[0].map.stride[1] == 1;
  with_tap_tables<Real>(device, job, goes_by_pixel, [&](const TapTables<Real>& tables) {
    const RegionKernel<Variant> common(job, tables, sums);
    const BinThreads<Variant> threads(job.samples, tables.boxes, has_adjacent_channels);
    const int64_t slots = tables.boxes * tables.terms;
    if constexpr (kGathers) {
      launch(device, threads.blocks(), GatherBins<Variant>{common, threads});
    } else if (job.pass == Pass::kContract) {
      launch(device, tables.boxes * 2 * job.rank(),
             ContractCorners<Variant>{
                 common, {job.samples, 1, has_adjacent_channels}, 2 * job.rank(), job.rois_gradient.as<Real>()});
    } else if (goes_by_pixel) {
      // The grid size is a guess, because the host does not know the box sizes. A bin usually covers a few pixels.
      constexpr int64_t kBlocksToFillGpu = 1 << 14;
      const int64_t parts =
          std::clamp<int64_t>(2 * threads.blocks() / tables.boxes, 1, blocks_for(kBlocksToFillGpu, slots));
      launch(device, slots * parts, ScatterPixels<Variant>{common, Axis<uint32_t>(parts), threads.packs});
    } else if constexpr (!Variant::kVectors) {
      launch(device, threads.blocks(), ScatterBins<Variant>{common, threads});
    }
  });
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const LinearRegionJob& job, Device device) {
  VariantChoice choice{job.samples.element, job.groups() == 1 ? 8 : 1};
  choice.require(job.directions.data == nullptr && is_small(job.samples));
  std::vector<View> results;
  for (const Level& level : job.levels) {
    choice.vector_width = std::min(choice.vector_width, vector_width(level.map));
    choice.require(is_small(level.map) && level.map.element == job.samples.element);
    if (job.pass == Pass::kScatter) results.push_back(level.map);
  }
  accumulate(device, results, [&](std::span<const Sums> sums) {
    choice.require(sums.empty() || sums[0].phase == Phase::kAtomic);
    constexpr int kPlanarPack = 8;  // larger than for points, to amortise the tap loads
    if (job.pass == Pass::kGather) {
      choice.visit<true, kPlanarPack>([&]<typename Variant>(Variant) { run_pass<Variant, true>(device, job, sums); });
    } else {
      choice.visit<false, kPlanarPack>([&]<typename Variant>(Variant) { run_pass<Variant, false>(device, job, sums); });
    }
  });
}

}  // namespace foveal::cuda
