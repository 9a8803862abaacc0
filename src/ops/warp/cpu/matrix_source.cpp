// A warp's points are computed from its matrix, a run at a time.
#include <vector>

#include "engines/points/cpu/sources/source.h"
#include "ops/warp/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank, bool kIsProjected>
class MatrixSource final : public CoordinateSource<T> {
 public:
  explicit MatrixSource(const WarpJob& job) : job_(job) {}

  void prepare(int64_t runs) override {
    if (job_.points.contracts) sums_.resize(runs * kEntries);
  }

  geometry::Subsample first_subsample(int64_t entry) const override { return job_.first_subsample<T, kRank>(entry); }

  const T* affine_matrix(int64_t entry) const override {
    return kIsProjected ? nullptr : job_.matrix.as<T>() + job_.offset_of(entry);
  }

  FOVEAL_FLATTEN void read(const Run& run, RunValues<T>& coordinates) const override {
    const Matrix matrix = matrix_at(job_.matrix.as<T>(), run);
    write<kRank>(run, coordinates, [&](const Triple& pixel) {
      return kIsProjected ? Projection(matrix.times(pixel)).point : matrix.times(pixel);
    });
  }

  void read_direction(const Run& run, int64_t index, RunValues<T>& speeds) const override {
    const Matrix matrix = matrix_at(job_.matrix.as<T>(), run);
    const Matrix change = matrix_at(job_.directions.as<T>() + index * job_.matrix.elements(), run);
    write<kRows>(run, speeds, [&](const Triple& pixel) {
      return kIsProjected ? Projection(matrix.times(pixel)).push(change.times(pixel)) : change.times(pixel);
    });
  }

  /// Each run has its own partial sums, so that the result does not depend on the number of threads.
  FOVEAL_FLATTEN void take_gradient(const Run& run, const RunValues<T>& gradient, bool /*adds*/) const override {
    const Matrix matrix = matrix_at(job_.matrix.as<T>(), run);
    const int axes = job_.points.contracts_recession() ? 3 : kRank;
    Matrix sums = Matrix::of(0, [](int, int) { return T(0); });
    for_each_output_vector<T, kRank>(job_.points.samples, run, [&](int64_t first, int64_t count, const Triple& pixel) {
      Triple own;
      for (int axis = 0; axis < 3; ++axis)
        own.along[axis] = axis < axes ? load<T>(gradient.along[axis] + first, count) : Vec<T>(0);
      if (kIsProjected) own = Projection(matrix.times(pixel)).pull(own);
      FOVEAL_UNROLL
      for (int i = 0; i < kEntries; ++i) {
        const int row = i / kColumns, column = i % kColumns;
        Vec<T>& sum = sums.entries[row][column];
        sum = column == kRank ? sum + own.along[row] : fmadd(own.along[row], pixel.along[column % 3], sum);
      }
    });
    for (int i = 0; i < kEntries; ++i)
      sums_[run.number * kEntries + i] += reduce_add(sums.entries[i / kColumns][i % kColumns]);
  }

  void finish_gradient() const {
    const int64_t matrices = job_.matrix.elements() / kEntries, per_matrix = std::ssize(sums_) / matrices;
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      double total[kEntries] = {};
      for (int64_t first = matrix * per_matrix; first < (matrix + 1) * per_matrix; first += kEntries) {
        for (int i = 0; i < kEntries; ++i) total[i] += sums_[first + i];
      }
      std::copy_n(total, kEntries, job_.matrix_gradient.as<T>() + matrix * kEntries);
    }
  }

 private:
  static constexpr int kRows = kIsProjected ? 3 : kRank, kColumns = kRank + 1, kEntries = kRows * kColumns;
  using Matrix = geometry::PixelMatrix<Vec<T>, kRank>;
  using Triple = geometry::Triple<Vec<T>>;
  using Projection = geometry::Projection<Vec<T>>;

  Matrix matrix_at(const T* matrices, const Run& run) const {
    const T* own = matrices + job_.offset_of(run.entry);
    return Matrix::of(kRows, [&](int row, int column) { return own[row * kColumns + column]; });
  }

  template <int kAxes, typename Value>
  FOVEAL_INLINE void write(const Run& run, RunValues<T>& to, const Value& value_at) const {
    for_each_output_vector<T, kRank>(job_.points.samples, run,
                                     [&](int64_t first, int64_t /*count*/, const Triple& pixel) {
                                       const Triple value = value_at(pixel);
                                       for (int axis = 0; axis < kAxes; ++axis)
                                         store(to.along[axis] + first, value.along[axis]);
                                     });
  }

  const WarpJob& job_;
  mutable std::vector<double> sums_;  // [run][entry of the matrix]
};

template <typename T, int kRank, bool kIsProjected>
void warp_with(const WarpJob& job) {
  MatrixSource<T, kRank, kIsProjected> source(job);
  sample_points<T>(job.points, source);
  if (job.points.contracts) source.finish_gradient();
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const HomographyJob& job) {
  for (int64_t index = 0; index < job.count; ++index) job.scale(index);
}

template <>
FOVEAL_KERNEL_API void run(const WarpJob& job) {
  dispatch_compute_type(job.matrix.element, [&]<typename T>(T) {
    if (job.points.rank() == 3) return warp_with<T, 3, false>(job);
    job.points.is_projected ? warp_with<T, 2, true>(job) : warp_with<T, 2, false>(job);
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
