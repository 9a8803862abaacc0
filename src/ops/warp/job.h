#pragma once

#include "engines/points/job.h"

namespace foveal {

/// All three tensors are contiguous and in the compute type.
struct WarpJob {
  FOVEAL_PORTABLE int rows() const { return int(matrix.size[matrix.rank - 2]); }
  /// Of an image's matrix, or of its gradient or a direction.
  FOVEAL_PORTABLE int64_t offset_of(int64_t image) const {
    return matrix.rank == 3 && matrix.size[0] > 1 ? image * rows() * (points.rank() + 1) : 0;
  }

  PointsJob points;
  View matrix;           // ([N,] rows, rank + 1)
  View directions;       // a stack of such, or without data
  View matrix_gradient;  // if the job contracts
};

}  // namespace foveal
