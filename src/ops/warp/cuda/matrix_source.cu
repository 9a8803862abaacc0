// Computes a warp's coordinates from its matrix, and reduces the matrix's gradient without atomics.
#include "core/cuda/block_collectives.h"
#include "engines/points/cuda/sample_points.h"
#include "ops/warp/job.h"

namespace foveal::cuda {
namespace {

template <typename Real, typename Offset, int kRank>
FOVEAL_PORTABLE geometry::Triple<Real> pixel_of(const Point<Offset, kRank>& point) {
  const auto along = [&](int axis) { return Real(point.position[axis]) + point.subsample.template shift<Real>(axis); };
  return {{along(0), along(1), along(kRank - 1)}};
}

template <int kRank, typename Real>
FOVEAL_PORTABLE geometry::Triple<Real> transformed(const Real* matrix, int rows, const geometry::Triple<Real>& pixel) {
  const auto entry = [&](int row, int column) { return load(matrix + (row * (kRank + 1) + column)); };
  return geometry::PixelMatrix<Real, kRank>::of(rows, entry).times(pixel);
}

/// The gradient of a matrix of up to three rows.
template <typename Real, int kRank>
struct MatrixTerms {
  static constexpr int kCount = 3 * (kRank + 1);

  FOVEAL_PORTABLE MatrixTerms operator+(MatrixTerms other) const {
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kCount; ++i) other.entries[i] += entries[i];
    return other;
  }

  Real entries[kCount];
};

/// The backward kernel. A block takes one *part* of an image's points. Each thread accumulates the matrix's gradient in
/// registers over many points, and the block reduces those once.
template <typename Base>
struct SumDerivatives : Base {
  using Base::teams, Base::source, Base::kRank;
  using Real = typename Base::Real;
  using Index = typename Base::Index;
  using Terms = MatrixTerms<Real, kRank>;
  /// In float64, the 64 taps of a volume leave no registers for that, so there each thread uses shared memory.
  static constexpr bool kLacksRegisters = sizeof(Real) == 8 && Base::Taps::Stencil::kTaps == 64;
  struct Shared {
    BlockReduce<Terms, Base::kThreads> block;
    Terms of_thread[kLacksRegisters ? Base::kThreads : 1];
  };

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    uint32_t entry = block_index();
    const Index first = Index(parts.take(entry)) * points_per_part;
    const Index end = geometry::lesser(first + points_per_part, points_per_entry);
    Terms in_registers;
    Terms& terms = kLacksRegisters ? shared.of_thread[thread_index()] : in_registers;
    terms = {};
    FOVEAL_DEVICE_LOOP
    for (Index number = first + teams.in_block(); number < end; number += teams.per_block()) {
      auto point = this->point_at(entry * points_per_entry + number);
      if (!Base::Variant::kIsLean && this->job.averages) point.subsample = source.template first_subsample<Real>(point);
      FOVEAL_DEVICE_LOOP
      do add_terms(point, terms);
      while (!Base::Variant::kIsLean && point.subsample.advance());
    }
    if (!this->job.contracts) return;
    terms = shared.block.sum(terms);
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < Terms::kCount; ++i) {
      if (thread_index() == 0) store(partial_sums + (int64_t{block_index()} * Terms::kCount + i), terms.entries[i]);
    }
  }

  FOVEAL_PORTABLE void add_terms(const typename Base::OwnPoint& point, Terms& terms) const {
    Real derivatives[Base::Variant::kIsLean ? kRank : 3] = {};
    this->differentiate(point, derivatives);
    if (!this->job.contracts) return;
    geometry::Triple<Real> gradient{
        {derivatives[0], derivatives[1], std::size(derivatives) == 3 ? derivatives[std::size(derivatives) - 1] : 0}};
    if (kRank == 2 && this->job.is_projected)
      gradient = geometry::Projection<Real>(source.template homogeneous<Real>(point)).pull(gradient);
    const geometry::Triple<Real> pixel = pixel_of<Real>(point);
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < Terms::kCount; ++i) {
      const int row = i / (kRank + 1), column = i % (kRank + 1);
      terms.entries[i] =
          std::fma(gradient.along[row], column == kRank ? Real(1) : pixel.along[column % 3], terms.entries[i]);
    }
  }

  Axis<uint32_t> parts;
  Index points_per_part, points_per_entry;
  Real* partial_sums;
};

/// One warp adds up the blocks' partial sums for one number of the gradient.
template <typename Real>
struct AddParts : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const int64_t number = global_thread_index<int64_t>() / kWarpSize;
    if (number >= numbers) return;
    const Real* first = partial_sums + number / per_matrix * blocks_per_matrix * per_block + number % per_matrix;
    Real sum = 0;
    for (int64_t block = lane_id(); block < blocks_per_matrix; block += kWarpSize)
      sum += load(first + block * per_block);
    sum = warp_sum(sum);
    if (lane_id() == 0) store(gradient + number, sum);
  }

  const Real* partial_sums;
  Real* gradient;
  int64_t numbers, per_matrix, per_block, blocks_per_matrix;
};

struct MatrixSource {
  static constexpr bool kHasSubsamples = true;

  template <typename Variant, int kRank>
  struct Directions {
    using Real = typename Variant::Real;

    FOVEAL_PORTABLE Real operator()(int64_t index, int axis) const {
      geometry::Triple<Real> speed = transformed<kRank>(first + index * stride, rows, pixel);
      if (is_projected()) speed = geometry::Projection<Real>(transformed<kRank>(matrix, rows, pixel)).push(speed);
      return axis == 0 ? speed.along[0] : (axis == 1 ? speed.along[1] : speed.along[2]);
    }
    FOVEAL_PORTABLE bool is_projected() const { return !Variant::kIsLean && rows > kRank; }

    const Real *matrix, *first;
    int64_t order, stride;
    int rows;
    geometry::Triple<Real> pixel;
  };

  template <typename Real, typename Offset, int kRank>
  FOVEAL_PORTABLE geometry::Triple<Real> homogeneous(const Point<Offset, kRank>& point) const {
    return transformed<kRank>(job.matrix.as<Real>() + job.offset_of(point.entry), kRank == 3 ? 3 : job.rows(),
                              pixel_of<Real>(point));
  }

  template <typename Real, typename Offset, int kRank>
  FOVEAL_PORTABLE geometry::Triple<Real> locate(const Point<Offset, kRank>& point) const {
    const geometry::Triple<Real> product = homogeneous<Real>(point);
    return kRank == 2 && job.points.is_projected ? geometry::Projection<Real>(product).point : product;
  }

  template <typename Real, typename Offset, int kRank>
  FOVEAL_PORTABLE geometry::Subsample first_subsample(const Point<Offset, kRank>& point) const {
    return job.first_subsample<Real, kRank>(point.entry);
  }

  template <typename Variant, typename Offset, int kRank>
  FOVEAL_PORTABLE Directions<Variant, kRank> directions_at(const Point<Offset, kRank>& point) const {
    using Real = typename Variant::Real;
    if (Variant::kIsLean) return {};
    const int64_t own = job.offset_of(point.entry);
    const Real* first = job.points.order > 0 ? job.directions.as<Real>() + own : nullptr;
    return {job.matrix.as<Real>() + own, first,      job.points.order,
            job.directions.stride[0],    job.rows(), pixel_of<Real>(point)};
  }

  template <typename Base>
  void backward(Device device, const Base& kernel) const {
    using Real = typename Base::Real;
    using Index = typename Base::Index;
    constexpr int64_t kTerms = MatrixTerms<Real, Base::kRank>::kCount;
    // About two waves on the largest GPUs. More blocks would only reduce more often.
    const int64_t wanted_blocks = takes_route(Route::kFewMatrixBlocks, /*is_preferred=*/false) ? 3 : 2048;
    const int64_t entries = job.points.samples.size[0], points = kernel.points_per_entry(),
                  step = kernel.teams.per_block();
    const int64_t points_per_part = step * blocks_for(points, step * blocks_for(wanted_blocks, entries));
    const int64_t parts = blocks_for(points, points_per_part), blocks = entries * parts;
    const Memory memory =
        job.points.contracts ? allocate_bytes(device, blocks * kTerms * int64_t{sizeof(Real)}) : Memory();
    auto* partial_sums = static_cast<Real*>(memory.get());
    launch(device, blocks,
           SumDerivatives<Base>{kernel, Axis<uint32_t>(parts), Index(points_per_part), Index(points), partial_sums});
    if (!job.points.contracts) return;
    const int64_t numbers = job.matrix.elements(), per_matrix = job.rows() * (Base::kRank + 1);
    launch(device, blocks_for(numbers * kWarpSize),
           AddParts<Real>{{},
                          partial_sums,
                          job.matrix_gradient.as<Real>(),
                          numbers,
                          per_matrix,
                          kTerms,
                          blocks / (numbers / per_matrix)});
  }

  bool is_small() const { return cuda::is_small(job.matrix); }

  WarpJob job;
};

struct ScaleHomographies : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    if (const auto index = global_thread_index<int64_t>(); index < job.count) job.scale(index);
  }

  HomographyJob job;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const HomographyJob& job, Device device) {
  launch(device, blocks_for(job.count), ScaleHomographies{{}, job});
}

template <>
FOVEAL_KERNEL_API void run(const WarpJob& job, Device device) {
  sample_points(device, job.points, MatrixSource{job});
}

}  // namespace foveal::cuda
