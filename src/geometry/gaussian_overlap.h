// ProbIoU: one less the Hellinger distance between two Gaussians that have the boxes' means and covariances.
#pragma once

#include "geometry/rotated_overlap.h"

namespace foveal::geometry {

struct GaussianOverlap : RotatedBoxes {
  /// A Gaussian has no edge. Its bounds are those beyond which no overlap exceeds `threshold`.
  static GaussianOverlap above(double threshold) {
    if (!(threshold >= 0)) return {};
    // The coefficient must exceed this, and falls with the distance of the centres at least as fast as a Gaussian.
    const double shortfall = 1 - lesser(threshold, 1.0), least = 1 - shortfall * shortfall;
    const double exponent = -std::log(greater(0.99 * least - kFloor, kFloor / 4));
    return {{}, float(2 * std::sqrt(exponent / 3))};
  }

  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    Box<F> box = without_reach(row);
    box.reach_x =
        F(spreads) * square_root(squared(box.half_width * box.turn.cos) + squared(box.half_height * box.turn.sin));
    box.reach_y =
        F(spreads) * square_root(squared(box.half_width * box.turn.sin) + squared(box.half_height * box.turn.cos));
    return box;
  }

  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    const F blank = (a.x - b.x) * F(0);
    return if_less(F(0), a.area() + b.area(), F(1) - Pair<F>(a, b).distance + blank, blank);
  }

  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    const Pair<F> pair(a, b);
    differentiate_one(pair, a, b, for_a);
    differentiate_one(pair, b, a, for_b);
    for (int axis = 0; axis < 2; ++axis) {  // each has found only the part from its own covariance
      for_a[axis] = for_a[axis] - for_b[axis];
      for_b[axis] = -for_a[axis];
    }
    const F factor = F(-0.5) * pair.coefficient / pair.distance;
    const F is_smooth = lesser(pair.coefficient, F(1) - pair.coefficient - F(kLeastShortfall));
    for (int column = 0; column < kColumns; ++column) {
      for_a[column] = if_less(F(0), is_smooth, factor * for_a[column], F(0));
      for_b[column] = if_less(F(0), is_smooth, factor * for_b[column], F(0));
    }
  }

  float spreads = 1e12F;  // from a box's centre to its bounds, in units of sqrt(3) standard deviations

 private:
  /// These keep the root's slope finite. They are 1e-7, and 1 - exp(-1e-7).
  static constexpr double kFloor = 1e-7, kLeastShortfall = 9.9999995e-8;

  template <typename F>
  FOVEAL_PORTABLE static F squared(F value) {
    return value * value;
  }

  /// All sums here have positive terms, so thin boxes lose no digits.
  template <typename F>
  struct Pair {
    FOVEAL_PORTABLE Pair(const Box<F>& a, const Box<F>& b) {
      const Turn<F> turn = a.turn.relative_to(b.turn);
      const F least = a.area() * b.area() * F(0.25);
      determinant = least + squared(a.half_width * a.half_height - b.half_width * b.half_height) +
                    squared(turn.cos * (a.half_width * b.half_height - a.half_height * b.half_width)) +
                    squared(turn.sin * (a.half_width * b.half_width - a.half_height * b.half_height));
      exponent = F(0.75) * (spread_across(a, b) + spread_across(b, a)) / determinant;
      const F full = exponential(-lesser(exponent, F(50))) * square_root(least / determinant);
      coefficient = if_less(F(0), least, if_less(exponent, F(50), full, F(0)), F(0));
      distance = square_root(greater(F(1) - coefficient, F(kLeastShortfall)) + F(kFloor));
    }

    F determinant;  // of the sum of both covariances, times 9
    F exponent;     // the part of the Bhattacharyya distance that is due to the centres
    F coefficient;  // Bhattacharyya's
    F distance;     // Hellinger's
  };

  template <typename F>
  FOVEAL_PORTABLE static F spread_across(const Box<F>& box, const Box<F>& other) {
    const F dx = box.x - other.x, dy = box.y - other.y;
    return squared(box.half_width * box.turn.along_height(dx, dy)) +
           squared(box.half_height * box.turn.along_width(dx, dy));
  }

  /// The derivatives of the Bhattacharyya distance.
  template <typename F>
  FOVEAL_PORTABLE static void differentiate_one(const Pair<F>& pair, const Box<F>& box, const Box<F>& other,
                                                F* slopes) {
    const F per_spread = F(1.5) / pair.determinant, per_determinant = (F(1) - F(2) * pair.exponent) / pair.determinant;
    const F dx = box.x - other.x, dy = box.y - other.y;
    const F u = box.turn.along_width(dx, dy), v = box.turn.along_height(dx, dy);
    const F ww = squared(box.half_width), hh = squared(box.half_height);
    const Turn<F> turn = box.turn.relative_to(other.turn);
    const F other_along = squared(turn.cos * other.half_width) + squared(turn.sin * other.half_height);
    const F other_across = squared(turn.cos * other.half_height) + squared(turn.sin * other.half_width);
    const F twist = turn.sin * turn.cos * (squared(other.half_width) - squared(other.half_height));
    slopes[0] = per_spread * box.turn.along_x(hh * u, ww * v);
    slopes[1] = per_spread * box.turn.along_y(hh * u, ww * v);
    slopes[2] = F(0.5) * box.half_width * (per_spread * v * v + per_determinant * (hh + other_across)) -
                F(0.25) / box.half_width;
    slopes[3] = F(0.5) * box.half_height * (per_spread * u * u + per_determinant * (ww + other_along)) -
                F(0.25) / box.half_height;
    slopes[4] = F(kRadiansPerDegree) * (ww - hh) * (per_spread * u * v + per_determinant * twist);
  }
};

}  // namespace foveal::geometry
