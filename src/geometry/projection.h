// Affine and perspective transforms of pixels, and the chain rule through them. `F` is a scalar or a SIMD vector.
//
// A matrix has up to three rows. They give (x, y) in an image, (x, y, z) in a volume, or for a homography the
// homogeneous (X, Y, W) of the point p = (X, Y) / W. That point is not affine in the matrix. Along one direction its
// tangent is v = (dX, dY) / W - p * w, where w = dW / W is called the *recession*. Along several at once it moves by
// sum(v) / (1 + sum(w)). So the k-th derivative of f(p) is the product of (v . grad + w) over the directions, applied
// to f, with each term that differentiates f s times multiplied by projection_factor(s, k).
#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

FOVEAL_PORTABLE float projection_factor(int s, int64_t k) {
  float factor = 1;
  for (int64_t j = s; j < k; ++j) factor *= -float(j);
  return factor;
}

template <typename F>
struct Triple {
  F along[3];
};

/// A matrix for points of this rank. Rows that it lacks are zeros.
template <typename F, int kRank>
struct PixelMatrix {
  /// `entry(row, column)` gives the numbers.
  template <typename Entry>
  FOVEAL_PORTABLE static PixelMatrix of(int rows, const Entry& entry) {
    PixelMatrix matrix;
    for (int row = 0; row < 3; ++row) {
      for (int column = 0; column <= kRank; ++column)
        matrix.entries[row][column] = row < rows ? F(entry(row, column)) : F(0);
    }
    return matrix;
  }

  FOVEAL_PORTABLE Triple<F> times(const Triple<F>& pixel) const {
    Triple<F> product;
    for (int row = 0; row < 3; ++row) {
      F sum = entries[row][kRank];
      for (int axis = kRank - 1; axis >= 0; --axis) sum = multiply_add(entries[row][axis], pixel.along[axis], sum);
      product.along[row] = sum;
    }
    return product;
  }

  F entries[3][kRank + 1];
};

/// The perspective divide. A point with W near 0 is placed far outside the map, and has zero derivatives.
template <typename F>
struct Projection {
  FOVEAL_PORTABLE explicit Projection(const Triple<F>& homogeneous) {
    const F far(0x1p40), horizon(0x1p-60), depth = magnitude(homogeneous.along[2]);
    inverse_depth = select_less(depth, horizon, F(0), F(1) / homogeneous.along[2]);
    for (int axis = 0; axis < 2; ++axis) {
      const F own = homogeneous.along[axis];
      const F quotient = own * select_less(depth, horizon, F(0x1p100), inverse_depth);
      point.along[axis] = greater(lesser(quotient + select_less(depth, horizon, F(2) * far, F(0)), far), -far);
    }
    point.along[2] = F(0);
  }

  /// The jvp: maps (dX, dY, dW) to the point's tangent v and the recession w.
  FOVEAL_PORTABLE Triple<F> push(const Triple<F>& change) const {
    const F recession = change.along[2] * inverse_depth;
    return {{change.along[0] * inverse_depth - point.along[0] * recession,
             change.along[1] * inverse_depth - point.along[1] * recession, recession}};
  }

  /// The vjp, which is the transpose of push().
  FOVEAL_PORTABLE Triple<F> pull(const Triple<F>& gradient) const {
    const F outward = gradient.along[0] * point.along[0] + gradient.along[1] * point.along[1];
    return {{gradient.along[0] * inverse_depth, gradient.along[1] * inverse_depth,
             (gradient.along[2] - outward) * inverse_depth}};
  }

  Triple<F> point;
  F inverse_depth;
};

}  // namespace foveal::geometry
