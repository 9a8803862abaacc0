// Antialiasing by supersampling: a pixel is the mean of *subsamples*, which are spread evenly over its square or cube.
#pragma once

#include "geometry/projection.h"

namespace foveal::geometry {

/// One of a pixel's subsamples. By default it is the only one, at the centre. Axis 0 is x.
struct Subsample {
  static constexpr int kMostPerAxis = 64;

  /// The first subsample of a warp. They are at most one input pixel apart at the output pixel `centre`.
  template <typename T, int kRank>
  FOVEAL_PORTABLE static Subsample first(const PixelMatrix<T, kRank>& matrix, const Triple<T>& centre,
                                         bool is_projected) {
    Subsample own;
    for (int axis = 0; axis < kRank; ++axis) {
      Triple<T> step{{matrix.entries[0][axis], matrix.entries[1][axis], matrix.entries[2][axis]}};
      if (is_projected) step = Projection<T>(matrix.times(centre)).push(step);
      T squared = 0;
      for (int row = 0; row < kRank; ++row) squared += step.along[row] * step.along[row];
      // A rotation's steps are 1 only to within rounding, and must not count as longer.
      const T length = square_root(squared) * T(1 - 0x1p-16);
      own.count[axis] = uint8_t(length > 1 ? std::ceil(lesser(length, T(kMostPerAxis))) : 1);
    }
    return own;
  }

  FOVEAL_PORTABLE int total() const { return count[0] * count[1] * count[2]; }

  /// Its distance from the pixel's centre, in output pixels.
  template <typename T>
  FOVEAL_PORTABLE T shift(int axis) const {
    return T(2 * index[axis] + 1 - count[axis]) / T(2 * count[axis]);
  }

  /// Moves on to the next. After the last, it returns false and is the first again.
  FOVEAL_PORTABLE bool advance() { return advance_along(0) || advance_along(1) || advance_along(2); }

  uint8_t index[3] = {}, count[3] = {1, 1, 1};

 private:
  FOVEAL_PORTABLE bool advance_along(int axis) {
    index[axis] = uint8_t(index[axis] + 1 < count[axis] ? index[axis] + 1 : 0);
    return index[axis] > 0;
  }
};

}  // namespace foveal::geometry
