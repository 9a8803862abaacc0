// ProbIoU: 1 minus the Hellinger distance between two Gaussians that have the boxes' means and covariances.
#pragma once

#include "geometry/rotated_overlap.h"

namespace foveal::geometry {

/// Epsilons that keep the square root's derivative finite: 1e-7, and 1 - exp(-1e-7).
inline constexpr double kHellingerFloor = 1e-7, kLeastShortfall = 9.9999995e-8;

/// The cutoff radius, in units of sqrt(3) standard deviations. Gaussians have unbounded support, but two that are
/// further apart than the sum of their radii cannot have a ProbIoU above `threshold`.
inline float gaussian_reach(double threshold) {
  if (!(threshold >= 0)) return 1e12F;
  // The Bhattacharyya coefficient must exceed `least`. It decays at least as fast as a Gaussian of the centre distance.
  const double shortfall = 1 - lesser(threshold, 1.0), least = 1 - shortfall * shortfall;
  const double exponent = -std::log(greater(0.99 * least - kHellingerFloor, kHellingerFloor / 4));
  return float(2 * std::sqrt(exponent / 3));
}

/// The Hellinger distance between two Gaussians. Covariances are scaled by 3, which makes a rectangle's variances the
/// squares of its half sides.
template <typename F>
struct Hellinger {
  /// `determinant` is that of the summed covariances, and `least` is its lower bound, 4 * sqrt(det A * det B). `spread`
  /// is the centres' squared Mahalanobis distance under that sum, times the determinant.
  FOVEAL_PORTABLE Hellinger(F least, F determinant, F spread)
      : determinant(determinant), exponent(F(0.75) * spread / determinant) {
    const F full = exponential(-lesser(exponent, F(50))) * square_root(least / determinant);
    coefficient = select_less(F(0), least, select_less(exponent, F(50), full, F(0)), F(0));
    distance = square_root(greater(F(1) - coefficient, F(kLeastShortfall)) + F(kHellingerFloor));
  }

  /// Applies the chain rule in place, from five derivatives of the Bhattacharyya distance to those of ProbIoU.
  FOVEAL_PORTABLE void chain(F* derivatives) const {
    const F factor = F(-0.5) * coefficient / distance;
    const F is_smooth = lesser(coefficient, F(1) - coefficient - F(kLeastShortfall));
    for (int column = 0; column < 5; ++column)
      derivatives[column] = select_less(F(0), is_smooth, factor * derivatives[column], F(0));
  }

  F determinant;
  F exponent;     // the part of the Bhattacharyya distance that is due to the centres
  F coefficient;  // Bhattacharyya's
  F distance;     // Hellinger's
};

/// For rotated rectangles.
struct GaussianOverlap : RotatedBoxes {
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
    const F initial = (a.x - b.x) * F(0);
    return select_less(F(0), a.area() + b.area(), F(1) - compare(a, b).distance + initial, initial);
  }

  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    const Hellinger<F> pair = compare(a, b);
    differentiate_one(pair, a, b, for_a);
    differentiate_one(pair, b, a, for_b);
    for (int axis = 0; axis < 2; ++axis) {  // each side holds only its own covariance's term
      for_a[axis] = for_a[axis] - for_b[axis];
      for_b[axis] = -for_a[axis];
    }
    pair.chain(for_a);
    pair.chain(for_b);
  }

  float spreads;  // from gaussian_reach()

 private:
  template <typename F>
  FOVEAL_PORTABLE static F squared(F value) {
    return value * value;
  }

  /// Every sum has non-negative terms, so thin boxes suffer no cancellation.
  template <typename F>
  FOVEAL_PORTABLE static Hellinger<F> compare(const Box<F>& a, const Box<F>& b) {
    const Turn<F> turn = a.turn.relative_to(b.turn);
    const F least = a.area() * b.area() * F(0.25);
    const F determinant = least + squared(a.half_width * a.half_height - b.half_width * b.half_height) +
                          squared(turn.cos * (a.half_width * b.half_height - a.half_height * b.half_width)) +
                          squared(turn.sin * (a.half_width * b.half_width - a.half_height * b.half_height));
    return {least, determinant, spread_across(a, b) + spread_across(b, a)};
  }

  template <typename F>
  FOVEAL_PORTABLE static F spread_across(const Box<F>& box, const Box<F>& other) {
    const F dx = box.x - other.x, dy = box.y - other.y;
    return squared(box.half_width * box.turn.along_height(dx, dy)) +
           squared(box.half_height * box.turn.along_width(dx, dy));
  }

  /// The derivatives of the Bhattacharyya distance.
  template <typename F>
  FOVEAL_PORTABLE static void differentiate_one(const Hellinger<F>& pair, const Box<F>& box, const Box<F>& other,
                                                F* derivatives) {
    const F per_spread = F(1.5) / pair.determinant, per_determinant = (F(1) - F(2) * pair.exponent) / pair.determinant;
    const F dx = box.x - other.x, dy = box.y - other.y;
    const F u = box.turn.along_width(dx, dy), v = box.turn.along_height(dx, dy);
    const F ww = squared(box.half_width), hh = squared(box.half_height);
    const Turn<F> turn = box.turn.relative_to(other.turn);
    const F other_along = squared(turn.cos * other.half_width) + squared(turn.sin * other.half_height);
    const F other_across = squared(turn.cos * other.half_height) + squared(turn.sin * other.half_width);
    const F twist = turn.sin * turn.cos * (squared(other.half_width) - squared(other.half_height));
    derivatives[0] = per_spread * box.turn.along_x(hh * u, ww * v);
    derivatives[1] = per_spread * box.turn.along_y(hh * u, ww * v);
    derivatives[2] = F(0.5) * box.half_width * (per_spread * v * v + per_determinant * (hh + other_across)) -
                     F(0.25) / box.half_width;
    derivatives[3] = F(0.5) * box.half_height * (per_spread * u * u + per_determinant * (ww + other_along)) -
                     F(0.25) / box.half_height;
    derivatives[4] = F(kRadiansPerDegree) * (ww - hh) * (per_spread * u * v + per_determinant * twist);
  }
};

/// ProbIoU for any other shape. A row is the mean and three times the covariance: (x, y, xx, xy, yy). Unlike sides and
/// an angle, these parameters stay smooth at a square.
struct CovarianceOverlap : CentredBoxes {
  static constexpr int kColumns = 5, kFields = 8;
  static constexpr bool kIsAlwaysDouble = true;

  template <typename F>
  struct Box {
    FOVEAL_PORTABLE F area() const { return F(4) * root; }

    F x, y, xx, xy, yy;
    F root;  // of the determinant
    F reach_x, reach_y;
  };

  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    const F initial = nan_unless_finite(row, kColumns),
            root = square_root(greater(row[2] * row[4] - row[3] * row[3], F(0)));
    const F reach_x = F(spreads) * square_root(row[2]), reach_y = F(spreads) * square_root(row[4]);
    return {row[0] + initial, row[1] + initial, row[2], row[3], row[4], root, reach_x, reach_y};
  }

  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    const F initial = (a.x - b.x) * F(0);
    return select_less(F(0), a.root + b.root, F(1) - compare(a, b).distance + initial, initial);
  }

  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    const Hellinger<F> pair = compare(a, b);
    differentiate_one(pair, a, b, for_a);
    differentiate_one(pair, b, a, for_b);
  }

  float spreads;  // from gaussian_reach()

 private:
  template <typename F>
  FOVEAL_PORTABLE static Hellinger<F> compare(const Box<F>& a, const Box<F>& b) {
    const F xx = a.xx + b.xx, xy = a.xy + b.xy, yy = a.yy + b.yy, dx = a.x - b.x, dy = a.y - b.y;
    const F least = F(4) * a.root * b.root;
    return {least, greater(xx * yy - xy * xy, least), dx * (yy * dx - xy * dy) + dy * (xx * dy - xy * dx)};
  }

  template <typename F>
  FOVEAL_PORTABLE static void differentiate_one(const Hellinger<F>& pair, const Box<F>& box, const Box<F>& other,
                                                F* derivatives) {
    const F inverse = F(1) / pair.determinant, own = F(0.25) / (box.root * box.root);
    const F xx = (box.xx + other.xx) * inverse, xy = (box.xy + other.xy) * inverse, yy = (box.yy + other.yy) * inverse;
    const F dx = box.x - other.x, dy = box.y - other.y, u = yy * dx - xy * dy, v = xx * dy - xy * dx;
    derivatives[0] = F(1.5) * u;
    derivatives[1] = F(1.5) * v;
    derivatives[2] = F(0.5) * yy - own * box.yy - F(0.75) * u * u;
    derivatives[3] = F(2) * own * box.xy - xy - F(1.5) * u * v;
    derivatives[4] = F(0.5) * xx - own * box.xx - F(0.75) * v * v;
    pair.chain(derivatives);
  }
};

}  // namespace foveal::geometry
