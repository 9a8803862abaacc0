#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

inline constexpr double kRadiansPerDegree = 3.141592653589793 / 180;

/// Taylor series, accurate to float64 precision for |radians| <= pi / 4. Scalars and vectors on every back end use the
/// same series, so their results are bit-identical.
template <typename F>
FOVEAL_PORTABLE void cos_and_sin(const F& radians, F& cos, F& sin) {
  const F square = radians * radians;
  cos = sin = F(1);
  for (int power = 16; power > 0; power -= 2) {
    cos = F(1) - square * F(1.0 / (power * (power - 1))) * cos;
    sin = F(1) - square * F(1.0 / (power * (power + 1))) * sin;
  }
  sin = sin * radians;
}

/// A 2D rotation, anticlockwise with y pointing down. A box's width axis is (cos, -sin), and its height axis is
/// (sin, cos).
template <typename F>
struct Turn {
  /// Range reduction by multiples of 90 degrees is exact, so a box rotated by such an angle stays exactly axis-aligned.
  FOVEAL_PORTABLE static Turn by_degrees(F degrees) {
    const F within_circle = multiply_add(round_to_even(degrees * F(1.0 / 360)), F(-360), degrees);
    const F bounded = greater(lesser(within_circle, F(224)), F(-224));  // range reduction is inexact for huge angles
    const F quarters = round_to_even(bounded * F(1.0 / 90));
    Turn rest;
    cos_and_sin((bounded - quarters * F(90)) * F(kRadiansPerDegree), rest.cos, rest.sin);
    const Turn whole{F(1) - magnitude(quarters), quarters * (F(2) - magnitude(quarters))};
    return rest.relative_to({whole.cos, -whole.sin});
  }

  FOVEAL_PORTABLE Turn relative_to(const Turn& other) const {
    return {cos * other.cos + sin * other.sin, sin * other.cos - cos * other.sin};
  }

  /// Rotates a vector from the image frame into the box frame.
  FOVEAL_PORTABLE F along_width(F x, F y) const { return x * cos - y * sin; }
  FOVEAL_PORTABLE F along_height(F x, F y) const { return x * sin + y * cos; }
  /// Rotates a vector from the box frame into the image frame.
  FOVEAL_PORTABLE F along_x(F u, F v) const { return u * cos + v * sin; }
  FOVEAL_PORTABLE F along_y(F u, F v) const { return v * cos - u * sin; }

  F cos, sin;
};

}  // namespace foveal::geometry
