// Unnormalises coordinates to pixel positions, and applies the padding modes. `F` is a scalar or a SIMD vector.
#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

/// A mirror reflects about the outer pixels' centres, and a reflection about whatever -1 and 1 are, or else the edges.
enum class Padding : uint8_t { kZeros, kBorder, kReflection, kCircular, kMirror };

/// The coordinate convention.
enum class Units : uint8_t {
  kEdges,    // -1 and 1 are the outer edges of the outer pixels
  kCentres,  // they are those pixels' centres, as with `align_corners`
  kPixels,   // whole numbers are the pixels' centres
};

template <typename F>
struct Location {
  F position;    // in pixels, with centres at integers
  F derivative;  // d(position) / d(coordinate)
};

template <typename F>
struct MapAxis {
  /// How far a coordinate lies outside the map. If this is negative, reflection leaves the coordinate unchanged.
  FOVEAL_PORTABLE F excess(F coordinate) const {
    if (units != Units::kPixels) return magnitude(coordinate) - F(1);
    return magnitude(coordinate - (extent - F(1)) * F(0.5)) - extent * F(0.5);
  }

  /// Unnormalises a coordinate. The last bit of the position decides ties between two pixels, so the rounding matches
  /// PyTorch's: its 2D kernel uses a fused multiply-add (kFuses), and its 3D kernel does not.
  template <bool kFuses, bool kIsNearest = false>
  FOVEAL_PORTABLE Location<F> locate(F coordinate) const {
    if (margin == 0 && padding != Padding::kMirror) return unnormalise<kFuses, kIsNearest>(coordinate);
    const MapAxis inner{extent - F(2 * margin), padding, units};
    const Location<F> at = inner.template unnormalise<kFuses, kIsNearest>(coordinate);
    return {(margin > 0 ? at.position + F(margin) : within_one_period(at.position)), at.derivative};
  }

  template <bool kFuses, bool kIsNearest>
  FOVEAL_PORTABLE Location<F> unnormalise(F coordinate) const {
    if (units == Units::kPixels)
      return {padding == Padding::kReflection ? within_one_period(coordinate) : coordinate, F(1)};
    const bool align_corners = units == Units::kCentres;
    // Reflection has a period of 4. Reducing modulo 4 is exact, and keeps a huge coordinate from overflowing.
    // PyTorch does not reduce, and so rounds otherwise. foveal follows it near the map, where that loses few bits, and
    // in nearest mode as long as coordinates have fractions.
    if (padding == Padding::kReflection && !is_within) {
      const F reduced = coordinate - F(4) * round_to_zero(coordinate * F(0.25));
      coordinate = select_less(magnitude(coordinate), F(kIsNearest ? 0x1p24 : 16), coordinate, reduced);
    }
    // An infinity has no place in a period, and becomes NaN.
    if (padding >= Padding::kCircular) coordinate = coordinate + nan_unless_finite(&coordinate, 1);
    const F half = (align_corners ? extent - F(1) : extent) * F(0.5);
    const F from_start = greater(lesser(coordinate, F(0x1p60)), F(-0x1p60)) + F(1);
    if (align_corners) return {from_start * half, half};
    return {kFuses ? multiply_add(from_start, half, F(-0.5)) : from_start * half - F(0.5), half};
  }

  FOVEAL_PORTABLE F within_one_period(F position) const {
    if (is_within) return position;
    const F period = reflections_period(), rest = multiply_add(round_to_zero(position / period), -period, position);
    return greater(lesser(rest, period), -period);  // because the quotient of a huge position is not exact
  }

  /// The position in [0, extent) that circular padding repeats here.
  FOVEAL_PORTABLE F wrap(F position) const {
    const F rest = multiply_add(round_down(position / extent), -extent, position);
    return greater(select_less(rest, extent, rest, rest * F(0)), F(0));  // as the quotient may be rounded
  }

  /// Applies the padding mode to a position. With a border or a reflection, the derivative is then 0 at and beyond the
  /// border pixels.
  FOVEAL_PORTABLE Location<F> pad(Location<F> at) const {
    if (padding == Padding::kZeros) return at;
    if (padding == Padding::kCircular) return {wrap(at.position), at.derivative};
    if (reflects()) at = reflect(at);
    const F last = last_pixel();
    return {greater(lesser(at.position, last), F(0)),
            select_less(F(0), at.position, select_less(at.position, last, at.derivative, F(0)), F(0))};
  }

  /// extent - 1. Beyond 2^24, float32 could round that out of bounds, so a slightly smaller, safe value is returned.
  FOVEAL_PORTABLE F last_pixel() const {
    const F last = extent - F(1), error = extent - last - F(1);
    return select_less(F(0), error * error, extent * F(1 - 0x1p-22), last);
  }

  FOVEAL_PORTABLE Location<F> reflect(Location<F> at) const {
    const F mirror(reflects_about_centres() ? 0 : -0.5);
    const F offset = at.position - mirror;
    if (is_within) return {offset + mirror, at.derivative};  // which rounds as the general case does
    const F period = reflections_period();
    const F distance = greater(offset, -offset);
    const F outward = multiply_add(round_to_zero(distance / period), -period, distance);
    const F back = period - outward;
    const F derivative = select_less(offset, F(0), -at.derivative, at.derivative);
    return {lesser(outward, back) + mirror, select_less(back, outward, -derivative, derivative)};
  }

  FOVEAL_PORTABLE bool reflects() const { return padding == Padding::kReflection || padding == Padding::kMirror; }
  FOVEAL_PORTABLE bool reflects_about_centres() const {
    return padding == Padding::kMirror || units == Units::kCentres;
  }
  FOVEAL_PORTABLE F reflections_period() const {
    return greater(F(2) * (reflects_about_centres() ? extent - F(1) : extent), F(1));
  }

  F extent;
  Padding padding;
  Units units;
  int margin = 0;          // pixels at each end that coordinates do not count, as a spline's coefficients have
  bool is_within = false;  // whether excess() is known to be negative, so reflection can be skipped
};

}  // namespace foveal::geometry
