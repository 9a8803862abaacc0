// Antialiasing by supersampling: a pixel is the mean of *subsamples*, which are spread evenly over its square or cube.
#pragma once

#include "geometry/projection.h"

namespace foveal::geometry {

/// The squared length of the longest step along `axis` that a perspective takes at any output pixel up to `last`.
///
/// With the homogeneous point (P, W) and the matrix's column (c, g), a step is (c W - g P) / W^2. Its numerator is
/// constant along the axis, so the longest lies on the edge with the lesser |W|. Along that edge it is
/// (n + m t) / (w + h t)^2, whose length has at most one peak between the ends.
template <typename T>
FOVEAL_PORTABLE T longest_squared_step(const PixelMatrix<T, 2>& matrix, const Triple<T>& last, int axis) {
  const auto& e = matrix.entries;
  const int other = 1 - axis;
  const T sign = e[2][2] < 0 ? -1 : 1, g = e[2][axis], h = sign * e[2][other], end = last.along[other];
  const T w = sign * e[2][2] + lesser(sign * g, T(0)) * last.along[axis];
  if (lesser(w, w + h * end) <= 0) return T(INFINITY);  // the horizon crosses the result
  T n[2], m[2];
  for (int row = 0; row < 2; ++row) {
    n[row] = (e[row][axis] * e[2][2] - g * e[row][2]) / (w * w);
    m[row] = (e[row][axis] * e[2][other] - g * e[row][other]) / (w * w);
  }
  const T k = h / w, mm = m[0] * m[0] + m[1] * m[1], nm = n[0] * m[0] + n[1] * m[1], nn = n[0] * n[0] + n[1] * n[1];
  const T a = mm * k, b = 3 * nm * k - mm, c = 2 * nn * k - nm;
  const T root = (square_root(b * b - 4 * a * c) - b) / (2 * a), peak = root > 0 ? lesser(root, end) : 0;
  const auto at = [&](T t) {
    const T shrink = 1 / ((1 + k * t) * (1 + k * t)), x = (n[0] + m[0] * t) * shrink, y = (n[1] + m[1] * t) * shrink;
    return x * x + y * y;
  };
  return greater(greater(at(0), at(end)), greater(at(std::floor(peak)), at(std::ceil(peak))));
}

/// One of a pixel's subsamples. By default it is the only one, at the centre. Axis 0 is x.
struct Subsample {
  static constexpr int kMostPerAxis = 64;

  /// The first subsample of a warp. They are at most one input pixel apart, at every output pixel up to `last`.
  template <typename T, int kRank>
  FOVEAL_PORTABLE static Subsample first(const PixelMatrix<T, kRank>& matrix, const Triple<T>& last,
                                         bool is_projected) {
    Subsample own;
    for (int axis = 0; axis < kRank; ++axis) {
      T squared = 0;
      for (int row = 0; row < kRank; ++row) squared += matrix.entries[row][axis] * matrix.entries[row][axis];
      if constexpr (kRank == 2) {
        if (is_projected) squared = longest_squared_step(matrix, last, axis);
      }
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
