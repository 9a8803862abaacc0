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

  PointsJob points;
  View matrix;           // ([N,] rows, rank + 1)
  View directions;       // (order, [N,] rows, rank + 1), or without data
  View matrix_gradient;  // shaped as `matrix`, if the job contracts
};

}  // namespace foveal
