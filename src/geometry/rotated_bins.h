// The sampling points of roi_align_rotated. They form a *lattice*, with columns indexed along the box's width and rows
// along its height. Axis 0 is the width, or x.
#pragma once

#include "geometry/angle.h"
#include "geometry/interpolation.h"

namespace foveal::geometry {

/// A range of lattice indices, [begin, end).
struct Indices {
  /// The subrange for which `start + index * step` lies in [low, high].
  FOVEAL_PORTABLE Indices where(double start, double step, double low, double high) const {
    if (step == 0) return low <= start && start <= high ? *this : Indices{0, 0};
    const double a = (low - start) / step, b = (high - start) / step;
    const double first = greater(std::ceil(lesser(a, b)), double(begin)),
                 last = lesser(std::floor(greater(a, b)), double(end - 1));
    return first <= last ? Indices{int64_t(first), int64_t(last) + 1} : Indices{0, 0};
  }

  int64_t begin, end;
};

/// A row of rois is (batch index, cx, cy, width, height, degrees).
inline constexpr int kRotatedColumns = 6;

/// The tangents of one box: `order` rows from the directions tensor, then a unit vector along `unit_column` if that is
/// set.
template <typename T>
struct BoxDirections {
  FOVEAL_PORTABLE int count() const { return order + (unit_column > 0 ? 1 : 0); }
  FOVEAL_PORTABLE T speed(int index, int column) const {
    return index < order ? rows[index * stride + column] : T(column == unit_column);
  }

  const T* rows = nullptr;
  int64_t stride = 0;
  int order = 0, unit_column = 0;
};

/// A box's lattice, cropped to the samples that can touch the map. Indices count from the first such sample, so a box
/// far larger than the map costs no extra time and loses no precision.
template <typename T>
class Lattice {
 public:
  template <typename F>
  struct Sample {
    F x[2], y[2];  // the pixels; y[0] is -1 for a sample that lies beyond the map
    F weights[4];  // x is the faster index
  };

  Lattice() = default;

  /// `bins` and `extent` start with x.
  FOVEAL_PORTABLE Lattice(const T* roi, T scale, const int64_t (&bins)[2], const int32_t (&extent)[2],
                          int32_t sampling_ratio, bool aligned)
      : scale_(scale), initial_(nan_unless_finite(roi + 1, kRotatedColumns - 1)) {
    const auto turn = Turn<double>::by_degrees(roi[5]);
    const double shift = aligned ? 0.5 : 0,
                 centre[2] = {double(roi[1]) * scale - shift, double(roi[2]) * scale - shift};
    const double middle[2] = {(extent[0] - 1) / 2.0 - centre[0], (extent[1] - 1) / 2.0 - centre[1]};
    const double half_map[2] = {(extent[0] + 2) / 2.0, (extent[1] + 2) / 2.0};
    double start[2], step[2], samples = 1;
    for (int axis = 0; axis < 2; ++axis) {
      is_size_clamped_[axis] = !aligned && roi[3 + axis] * scale < 1;
      size_[axis] = is_size_clamped_[axis] ? T(1) : roi[3 + axis] * scale;
      const double per_bin = sampling_ratio > 0 ? sampling_ratio : std::ceil(size_[axis] / T(bins[axis]));
      const double all = per_bin * double(bins[axis]);
      // With 2^52 samples or more, those on the map have negligible weight, so the box is treated as empty.
      const bool has_samples = initial_ == 0 && per_bin >= 1 && all < 0x1p52;
      const double to_map =
          axis == 0 ? turn.along_width(middle[0], middle[1]) : turn.along_height(middle[0], middle[1]);
      const double reach = magnitude(turn.cos) * half_map[axis] + magnitude(turn.sin) * half_map[1 - axis];
      step[axis] = size_[axis] / all;
      const Indices visible = Indices{0, has_samples ? int64_t(all) : 0}.where((1 - all) / 2 * step[axis], step[axis],
                                                                               to_map - reach, to_map + reach);
      per_bin_[axis] = has_samples ? int64_t(per_bin) : 1;
      first_[axis] = visible.begin;
      count_[axis] = visible.end - visible.begin;
      start[axis] = (double(visible.begin) + (1 - all) / 2) * step[axis];
      first_fraction_[axis] = T((double(visible.begin) + (1 - all) / 2) / all);
      fraction_step_[axis] = T(1 / all);
      if (count_[axis] < 2) step[axis] = 0;
      samples *= per_bin;
      extent_[axis] = T(extent[axis]);
      last_[axis] = MapAxis<T>{extent_[axis], Padding::kBorder, Units::kPixels}.last_pixel();
    }
    if (count_[0] == 0 || count_[1] == 0) count_[0] = count_[1] = 0;
    origin_[0] = T(centre[0] + turn.along_x(start[0], start[1]));
    origin_[1] = T(centre[1] + turn.along_y(start[0], start[1]));
    across_[0] = T(step[0] * turn.cos), across_[1] = T(-step[0] * turn.sin);
    down_[0] = T(step[1] * turn.sin), down_[1] = T(step[1] * turn.cos);
    turn_ = {T(turn.cos), T(turn.sin)};
    share_ = T(1 / samples);
  }

  /// The initial value of the box's accumulators: 0, or NaN if the box is not finite.
  FOVEAL_PORTABLE T initial() const { return initial_; }
  FOVEAL_PORTABLE int64_t count(int axis) const { return count_[axis]; }

  /// Whether a bin has so many samples that a single accumulator would lose precision.
  FOVEAL_PORTABLE bool has_large_bins() const { return double(per_bin_[0]) * double(per_bin_[1]) > 512; }

  FOVEAL_PORTABLE Indices in_bin(int axis, int64_t bin) const {
    return {greater<int64_t>(bin * per_bin_[axis] - first_[axis], 0),
            lesser((bin + 1) * per_bin_[axis] - first_[axis], count_[axis])};
  }

  /// The columns of a row that may have a tap in these rows of the map.
  FOVEAL_PORTABLE Indices columns_near(int64_t row, int64_t top, int64_t bottom) const {
    const double slack = 1.5 + 1e-6 * double(extent_[0] + extent_[1]);
    return Indices{0, count_[0]}
        .where(position(0, T(0), T(row)), across_[0], -slack, double(extent_[0]) + slack)
        .where(position(1, T(0), T(row)), across_[1], double(top) - slack, double(bottom) + slack);
  }

  /// The range of pixels that the taps may touch. Rounding is monotonic, so the four corner samples bound it.
  FOVEAL_PORTABLE Indices pixels(int axis) const {
    T low = last_[axis], high = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const T at = position(axis, T(corner % 2 * (count_[0] - 1)), T(corner < 2 ? 0 : count_[1] - 1));
      low = lesser(low, at), high = greater(high, at);
    }
    return {int64_t(greater(low, T(0))), int64_t(lesser(round_down(high) + 1, last_[axis])) + 1};
  }

  /// roi_align's edge rule: a sample within a pixel of the map is clamped onto it. The weights include the averaging,
  /// and are differentiated along the directions.
  template <typename F>
  FOVEAL_PORTABLE Sample<F> sample(F column, F row, const BoxDirections<T>& directions) const {
    Sample<F> sample;
    AxisStencil<F, 2> axes[2];
    F is_inside(0);
    for (int axis = 0; axis < 2; ++axis) {
      const F at = position(axis, column, row), last(last_[axis]);
      const F derivative = select_less(at, F(0), F(0), select_less(at, last, F(1), F(0)));
      axes[axis] = AxisStencil<F, 2>::unbounded({lesser(greater(at, F(0)), last), derivative});
      F* pixels = axis == 0 ? sample.x : sample.y;
      pixels[0] = axes[axis].index[0], pixels[1] = lesser(axes[axis].index[1], last);
      is_inside = lesser(is_inside, lesser(at + F(1), F(extent_[axis]) - at));
    }
    sample.y[0] = select_less(is_inside, F(0), F(-1), sample.y[0]);

    F x[2][2], y[2][2];  // [the order of the derivative][the tap]
    for (int order = 0; order < 2; ++order) axes[0].weights(order, x[order]), axes[1].weights(order, y[order]);
    if (directions.count() == 0) {
      for (int tap = 0; tap < 4; ++tap) sample.weights[tap] = x[0][tap % 2] * (y[0][tap / 2] * F(share_));
      return sample;
    }
    // A weight is bilinear in x and y. So in the chain rule, the directions all act on x, all on y, or are split.
    const F u = F(first_fraction_[0]) + column * F(fraction_step_[0]),
            v = F(first_fraction_[1]) + row * F(fraction_step_[1]);
    const uint32_t all = (1U << directions.count()) - 1;
    F mixed(0);
    for (uint32_t some = 1; some < all; ++some)
      mixed = mixed + speed(0, u, v, directions, some) * speed(1, u, v, directions, all ^ some);
    const F along_x = speed(0, u, v, directions, all), along_y = speed(1, u, v, directions, all);
    for (int tap = 0; tap < 4; ++tap) {
      sample.weights[tap] = F(share_) * (x[1][tap % 2] * (along_x * y[0][tap / 2] + mixed * y[1][tap / 2]) +
                                         along_y * x[0][tap % 2] * y[1][tap / 2]);
    }
    return sample;
  }

 private:
  template <typename F>
  FOVEAL_PORTABLE F position(int axis, F column, F row) const {
    return F(origin_[axis]) + row * F(down_[axis]) + column * F(across_[axis]);
  }

  /// The mixed derivative of a sample's position along the directions in the bitmask `chosen`. (u, v) is the sample's
  /// offset from the box's centre, as fractions of its sides.
  template <typename F>
  FOVEAL_PORTABLE F speed(int axis, F u, F v, const BoxDirections<T>& directions, uint32_t chosen) const {
    // Each derivative in the angle rotates by 90 degrees. The position is linear in the size and the centre, so at most
    // one direction acts on those.
    Turn<T> turned = turn_, before = turn_;
    T spin = 1, stretch[2] = {0, 0}, shift = 0;
    for (int index = 0, seen = 0; index < directions.count(); ++index) {
      if ((chosen >> index & 1) == 0) continue;
      const T angle = directions.speed(index, 5) * T(kRadiansPerDegree);
      for (int side = 0; side < 2; ++side)
        stretch[side] =
            stretch[side] * angle + (is_size_clamped_[side] ? 0 : directions.speed(index, 3 + side) * scale_ * spin);
      shift = seen++ == 0 ? directions.speed(index, 1 + axis) * scale_ : 0;
      spin *= angle;
      before = turned;
      turned = {-turned.sin, turned.cos};
    }
    const auto part = [&](const Turn<T>& turn, T width, T height) {
      return axis == 0 ? turn.along_x(width, height) : turn.along_y(width, height);
    };
    return F(shift) + u * F(part(turned, size_[0] * spin, 0) + part(before, stretch[0], 0)) +
           v * F(part(turned, 0, size_[1] * spin) + part(before, 0, stretch[1]));
  }

  int64_t per_bin_[2], first_[2], count_[2];
  T origin_[2], across_[2], down_[2];  // the first sample, and the steps to the next column and the next row
  T extent_[2], last_[2];
  T size_[2], first_fraction_[2], fraction_step_[2];
  Turn<T> turn_;
  T scale_, share_, initial_;
  bool is_size_clamped_[2];  // the size was clamped up to one pixel, so its derivative is zero
};

}  // namespace foveal::geometry
