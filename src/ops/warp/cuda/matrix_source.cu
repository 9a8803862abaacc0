// Computes an image warp's coordinates from its matrix. If all lanes of a CUDA warp share a matrix, they reduce its
// gradient with shuffles, and one lane does the atomic add.
#include "engines/points/cuda/sample_points.h"
#include "ops/warp/job.h"

namespace foveal::cuda {
namespace {

template <typename Real, typename Offset, int kRank>
FOVEAL_PORTABLE geometry::Triple<Real> pixel_of(const Point<Offset, kRank>& point) {
  return {{Real(point.position[0]), Real(point.position[1]), Real(point.position[kRank - 1])}};
}

template <int kRank, typename Real>
FOVEAL_PORTABLE geometry::Triple<Real> transformed(const Real* matrix, int rows, const geometry::Triple<Real>& pixel) {
  const auto entry = [&](int row, int column) { return load(matrix + (row * (kRank + 1) + column)); };
  return geometry::PixelMatrix<Real, kRank>::of(rows, entry).times(pixel);
}

struct MatrixSource {
  static constexpr bool kMayProject = true;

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

  template <typename Variant, typename Offset, int kRank>
  FOVEAL_PORTABLE Directions<Variant, kRank> directions_at(const Point<Offset, kRank>& point) const {
    using Real = typename Variant::Real;
    if (Variant::kIsLean) return {};
    const int64_t own = job.offset_of(point.entry);
    const Real* first = job.points.order > 0 ? job.directions.as<Real>() + own : nullptr;
    return {job.matrix.as<Real>() + own, first,      job.points.order,
            job.directions.stride[0],    job.rows(), pixel_of<Real>(point)};
  }

  template <typename Variant, typename Offset, int kRank, typename Real>
  FOVEAL_PORTABLE void take_gradient(const Point<Offset, kRank>& point, geometry::Triple<Real> gradient, bool is_leader,
                                     const Sums& sums) const {
    if (ballot(is_leader) == 0) return;
    if (kRank == 2 && job.points.is_projected)
      gradient = geometry::Projection<Real>(homogeneous<Real>(point)).pull(gradient);
    const geometry::Triple<Real> pixel = pixel_of<Real>(point);
    const auto own = Offset(job.offset_of(point.entry));
    const bool shares_matrix = ballot(own != shuffle(own, 0)) == 0;
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < 3 * (kRank + 1); ++i) {
      const int row = i / (kRank + 1), column = i % (kRank + 1);
      if (row >= job.rows()) break;
      Real term = is_leader ? gradient.along[row] * (column == kRank ? Real(1) : pixel.along[column % 3]) : Real(0);
      if (shares_matrix) term = warp_sum(term);
      if (shares_matrix ? lane_id() > 0 : !is_leader) continue;
      Variant::kIsLean ? atomic_add(static_cast<Real*>(sums.data) + (own + i), term) : sums.add(own + i, term);
    }
  }

  View summed_gradient() const { return job.matrix_gradient; }
  bool is_small() const { return cuda::is_small(job.matrix); }

  WarpJob job;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const WarpJob& job, Device device) {
  sample_points(device, job.points, MatrixSource{job});
}

}  // namespace foveal::cuda
