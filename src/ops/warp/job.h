#pragma once

#include "engines/points/job.h"

namespace foveal {

/// All three tensors are contiguous and in the compute type.
struct WarpJob {
  FOVEAL_PORTABLE int rows() const { return int(matrix.size[matrix.rank - 2]); }
  /// The offset of an image's matrix. It also applies to the gradient and to each direction.
  FOVEAL_PORTABLE int64_t offset_of(int64_t image) const {
    return matrix.rank == 3 && matrix.size[0] > 1 ? image * rows() * (points.rank() + 1) : 0;
  }

  template <typename T, int kRank>
  FOVEAL_PORTABLE geometry::Subsample first_subsample(int64_t image) const {
    const T* own = matrix.as<T>() + offset_of(image);
    geometry::Triple<T> last{};
    for (int axis = 0; axis < kRank; ++axis) last.along[axis] = T(points.samples.size[kRank + 1 - axis] - 1);
    const auto entry = [&](int row, int column) { return own[row * (kRank + 1) + column]; };
    return geometry::Subsample::first(geometry::PixelMatrix<T, kRank>::of(rows(), entry), last, points.is_projected);
  }

  PointsJob points;
  View matrix;           // ([N,] rows, rank + 1)
  View directions;       // (order, [N,] rows, rank + 1), or without data
  View matrix_gradient;  // shaped as `matrix`, if the job contracts
};

/// A homography is defined only up to scale, and an extreme scale overflows or underflows. This divides each by the
/// power of two below its largest entry, which is exact.
struct HomographyJob {
  FOVEAL_PORTABLE void scale(int64_t index) const {
    const auto entry = [&](int64_t i) {
      return matrices.element == Element::kDouble ? matrices.as<double>()[i] : matrices.as<float>()[i];
    };
    double largest = 0;
    for (int64_t i = 9 * index; i < 9 * index + 9; ++i) largest = geometry::greater(largest, std::abs(entry(i)));
    const double power = largest > 0 && std::isfinite(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
    scales[index] = power;
    for (int64_t i = 9 * index; i < 9 * index + 9; ++i) {
      const double value = entry(i) / power;
      scaled.element == Element::kDouble ? void(scaled.as<double>()[i] = value)
                                         : void(scaled.as<float>()[i] = float(value));
    }
  }

  int64_t count;
  View matrices, scaled;  // (count, 3, 3), contiguous, and each float32 or float64
  double* scales;         // result: (count)
};

}  // namespace foveal
