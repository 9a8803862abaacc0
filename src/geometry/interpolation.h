// Interpolation stencils in 2D and 3D: the pixels around a position, and their weights. `F` is a scalar or a vector.
//
// kWidth is the number of taps per axis: 1 is nearest, 2 is linear and 4 is cubic.
#pragma once

#include <type_traits>

#include "geometry/location.h"
#include "geometry/projection.h"

namespace foveal::geometry {

template <typename F, int kWidth>
struct AxisStencil {
  /// The stencil at a location, with no bounds handling.
  FOVEAL_PORTABLE static AxisStencil unbounded(Location<F> at) {
    AxisStencil axis;
    const F whole = kWidth == 1 ? round_to_even(at.position) : round_down(at.position);
    axis.fraction = at.position - whole;
    axis.derivative = at.derivative;
    constexpr int kBefore = kWidth == 4 ? 1 : 0;
    for (int k = 0; k < kWidth; ++k) axis.index[k] = k == kBefore ? whole : whole + F(k - kBefore);
    return axis;
  }

  /// The stencil on an axis of `extent` pixels. `pad(index)` applies the padding mode to a tap's index.
  template <typename Pad>
  FOVEAL_PORTABLE static AxisStencil around(Location<F> at, F extent, const Pad& pad) {
    AxisStencil axis = unbounded(at);
    for (int k = 0; k < kWidth; ++k) {
      const F index = pad(axis.index[k]);
      axis.index[k] = select_less(F(-1), index, select_less(index, extent, index, F(-1)), F(-1));
    }
    return axis;
  }

  /// The stencil with zero padding, valid at any distance from the map. A NaN position stays NaN.
  FOVEAL_PORTABLE static AxisStencil around(Location<F> at, F extent) {
    return around(near_map(at, extent), extent, [](F index) { return index; });
  }

  /// Cubic interpolation pads each tap, and the others pad the position. Circular padding wraps both.
  template <bool kFuses>
  FOVEAL_PORTABLE static Location<F> locate(F coordinate, const MapAxis<F>& map) {
    Location<F> at = map.template locate<kFuses, kWidth == 1>(coordinate);
    const bool wraps = map.padding == Padding::kCircular;
    if (kWidth == 1 && wraps) at.position = round_to_even(at.position);  // as an odd period would change a tie's parity
    return kWidth < 4 || wraps ? map.pad(at) : at;
  }

  template <bool kFuses>
  FOVEAL_PORTABLE static AxisStencil at_coordinate(F coordinate, const MapAxis<F>& map) {
    Location<F> at = locate<kFuses>(coordinate, map);
    if (kWidth == 2 && map.padding == Padding::kCircular) {
      return around(at, map.extent, [&](F index) { return select_less(index, map.extent, index, index - map.extent); });
    }
    if (kWidth < 4) return around(at, map.extent);
    if (!map.reflects()) at = near_map(at, map.extent);
    return around(at, map.extent, [&](F index) {
      // On a very long axis, float32 may reflect an index to between two pixels.
      return round_down(map.pad({index, F(0)}).position);
    });
  }

  /// Clamps the position to a margin around the map. Beyond it every tap is out of bounds anyway.
  FOVEAL_PORTABLE static Location<F> near_map(Location<F> at, F extent) {
    return {greater(lesser(at.position, extent * F(1.001) + F(3)), F(-4)), at.derivative};
  }

  /// The `order`-th derivative of the weights with respect to the coordinate. `order` must be below kWidth, because
  /// higher derivatives are zero.
  FOVEAL_PORTABLE void weights(int order, F* out) const {
    if constexpr (kWidth == 1) {
      out[0] = F(1);
    } else if constexpr (kWidth == 2) {
      out[0] = order == 0 ? F(1) - fraction : -derivative;
      out[1] = order == 0 ? fraction : derivative;
    } else {
      cubic_pair(order, fraction, derivative, out[1], out[0]);
      cubic_pair(order, F(1) - fraction, -derivative, out[2], out[3]);
    }
  }

  /// The B-spline, or Keys' kernel with A = -0.75, at the distances t and t + 1. `speed` is the derivative of t.
  FOVEAL_PORTABLE void cubic_pair(int order, F t, F speed, F& near, F& far) const {
    const auto either = [&](double spline, double keys) { return is_spline ? F(spline) : F(keys); };
    if (order == 0) {
      near = (either(0.5, 1.25) * t - either(1, 2.25)) * t * t + either(2.0 / 3, 1);
      far = either(-1.0 / 6, -0.75) * (t - either(1, 0)) * (t - F(1)) * (t - F(1));
    } else if (order == 1) {
      near = (either(1.5, 3.75) * t - either(2, 4.5)) * t * speed;
      far = ((either(-0.5, -2.25) * t + either(1, 3)) * t - either(0.5, 0.75)) * speed;
    } else if (order == 2) {
      near = (either(3, 7.5) * t - either(2, 4.5)) * speed * speed;
      far = (either(-1, -4.5) * t + either(1, 3)) * speed * speed;
    } else {
      near = either(3, 7.5) * speed * speed * speed;
      far = either(-1, -4.5) * speed * speed * speed;
    }
  }

  F index[kWidth];  // -1 where there is no pixel
  F fraction, derivative;
  /// A flag would keep GCC from holding a narrower stencil in registers, which doubles the time of a uint8 warp.
  struct NoChoice {
    FOVEAL_PORTABLE constexpr NoChoice(bool /*is_spline*/) {}
  };
  [[no_unique_address]] std::conditional_t<kWidth == 4, bool, NoChoice> is_spline = false;
};

/// The taps of one point. Axis 0 is x, and tap t lies at step(t, axis) of each axis' stencil.
template <typename F, int kRank, int kWidth, typename Axis = AxisStencil<F, kWidth>>
struct Stencil {
  static constexpr int kTaps = kRank == 2 ? kWidth * kWidth : kWidth * kWidth * kWidth;
  using Weights = F[kTaps];

  FOVEAL_PORTABLE static constexpr int tap_stride(int axis) {
    return axis == 0 ? 1 : (axis == 1 ? kWidth : kWidth * kWidth);
  }
  FOVEAL_PORTABLE static constexpr int step(int tap, int axis) { return tap / tap_stride(axis) % kWidth; }

  /// The accumulator's initial value. It is 0, or NaN if a coordinate is NaN, in which case there are no taps.
  FOVEAL_PORTABLE F initial() const {
    F sum = axes[0].fraction - axes[0].fraction;
    for (int axis = 1; axis < kRank; ++axis) sum = sum + (axes[axis].fraction - axes[axis].fraction);
    return sum;
  }

  /// The mixed derivative of the weights along `order` directions, whose components are `direction(i, axis)`, and then
  /// with respect to coordinate `last_axis`, unless that is -1. If `is_projected`, each direction has one more
  /// component; see projection.h.
  template <typename Direction>
  FOVEAL_PORTABLE void weights(int64_t order, const Direction& direction, int last_axis, Weights& out,
                               bool is_projected = false) const {
    if (order == 0 && (kWidth > 1 || last_axis < 0)) return product(last_axis, out);
    // The derivative is a polynomial in the per-axis derivative operators. Until orders_to_taps(), out[t] is the
    // coefficient of the term that differentiates each axis step(t, axis) times. Higher powers vanish.
    for (int tap = 0; tap < kTaps; ++tap) out[tap] = F(0);
    if (kWidth == 1) return;
    out[last_axis < 0 || last_axis == kRank ? 0 : tap_stride(last_axis)] = F(1);
    for (int64_t i = 0; i < order; ++i) {
      F speed[kRank];
      for (int axis = 0; axis < kRank; ++axis) speed[axis] = direction(i, axis);
      const F recession = is_projected ? direction(i, kRank) : F(0);
      for (int tap = kTaps - 1; tap >= 0; --tap) {
        F sum = is_projected ? recession * out[tap] : F(0);
        for (int axis = 0; axis < kRank; ++axis) {
          if (step(tap, axis) > 0) sum = sum + speed[axis] * out[tap - tap_stride(axis)];
        }
        out[tap] = sum;
      }
    }
    for (int tap = 0; tap < kTaps && is_projected; ++tap) {
      out[tap] = out[tap] * F(projection_factor(step(tap, 0) + step(tap, 1), order + (last_axis < 0 ? 0 : 1)));
    }
    for (int axis = 0; axis < kRank; ++axis) orders_to_taps(axis, out);
  }

  /// The total weight of the out-of-bounds taps. If all are out of bounds, it is exactly `whole`, the sum of all
  /// weights.
  FOVEAL_PORTABLE F out_of_bounds_weight(const Weights& weights, F whole) const {
    F sum(0), highest(-1);
    for (int tap = 0; tap < kTaps; ++tap) {
      F lowest = axes[0].index[step(tap, 0)];
      for (int axis = 1; axis < kRank; ++axis) lowest = lesser(lowest, axes[axis].index[step(tap, axis)]);
      sum = sum + select_less(lowest, F(0), weights[tap], F(0));
      highest = greater(highest, lowest);
    }
    return select_less(highest, F(0), whole, sum);
  }

  Axis axes[kRank];

 private:
  FOVEAL_PORTABLE void product(int differentiated_axis, Weights& out) const {
    axes[0].weights(differentiated_axis == 0 ? 1 : 0, out);
    for (int axis = 1; axis < kRank; ++axis) {
      F factors[kWidth];
      axes[axis].weights(differentiated_axis == axis ? 1 : 0, factors);
      for (int k = kWidth - 1; k >= 0; --k) {
        for (int tap = 0; tap < tap_stride(axis); ++tap) out[k * tap_stride(axis) + tap] = out[tap] * factors[k];
      }
    }
  }

  FOVEAL_PORTABLE void orders_to_taps(int axis, Weights& values) const {
    F of_order[kWidth][kWidth];
    for (int order = 0; order < kWidth; ++order) axes[axis].weights(order, of_order[order]);
    for (int first = 0; first < kTaps; ++first) {
      if (step(first, axis) > 0) continue;
      F coefficients[kWidth];
      for (int order = 0; order < kWidth; ++order) coefficients[order] = values[first + order * tap_stride(axis)];
      for (int k = 0; k < kWidth; ++k) {
        F sum(0);
        for (int order = 0; order < kWidth; ++order) sum = sum + coefficients[order] * of_order[order][k];
        values[first + k * tap_stride(axis)] = sum;
      }
    }
  }
};

}  // namespace foveal::geometry
