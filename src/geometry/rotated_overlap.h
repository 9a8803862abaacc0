// The IoU of rotated rectangles. It is branchless, with no vertex sort and no epsilon. See overlap.h.
#pragma once

#include "geometry/angle.h"
#include "geometry/overlap.h"

namespace foveal::geometry {

/// The base for overlaps of boxes that are not axis-aligned. Such a box has a centre (x, y), an area(), and the half
/// extents reach_x and reach_y of its axis-aligned bounding box.
struct CentredBoxes {
  static constexpr int kRank = 2;
  static constexpr bool kIsCostly = true;

  template <typename Box>
  FOVEAL_PORTABLE static auto gap(const Box& a, const Box& b) {
    return greater(magnitude(a.x - b.x) - (a.reach_x + b.reach_x), magnitude(a.y - b.y) - (a.reach_y + b.reach_y));
  }

  template <typename Box>
  FOVEAL_PORTABLE static auto position(const Box& box) {
    return box.x;
  }

  template <typename Box>
  FOVEAL_PORTABLE static bool competes(const Box& box, double threshold) {
    return !std::isnan(box.x) && (threshold < 0 || box.area() > 0);
  }

  template <typename Box, typename F = decltype(Box::x)>
  FOVEAL_PORTABLE static Bounds<F, 2> bounds(const Box& box) {
    const F x = box.reach_x * F(1.001), y = box.reach_y * F(1.001);  // with room for the rounding in gap()
    return {{box.x - x, box.y - y}, {box.x + x, box.y + y}};
  }

  static double min_shared_fraction(double /*threshold*/) { return 0; }

 protected:
  template <typename F>
  FOVEAL_PORTABLE static F clamped(F value, F low, F high) {
    return lesser(greater(value, low), high);
  }

  /// The reciprocal, or 0 if that could overflow.
  template <typename F>
  FOVEAL_PORTABLE static F safe_reciprocal(F value) {
    return select_less(F(1e-30), magnitude(value), F(1) / value, F(0));
  }
};

/// A row is (cx, cy, width, height, degrees).
struct RotatedBoxes : CentredBoxes {
  static constexpr int kColumns = 5, kFields = 8;

  template <typename F>
  struct Box {
    FOVEAL_PORTABLE F area() const { return F(4) * half_width * half_height; }

    F x, y, half_width, half_height;
    Turn<F> turn;
    F reach_x, reach_y;
  };

 protected:
  /// A negative side counts as zero. A box that is not finite gets a NaN centre.
  template <typename F>
  FOVEAL_PORTABLE static Box<F> without_reach(const F* row) {
    const F initial = nan_unless_finite(row, kColumns);
    return {row[0] + initial,
            row[1] + initial,
            greater(row[2] * F(0.5), F(0)),
            greater(row[3] * F(0.5), F(0)),
            Turn<F>::by_degrees(row[4]),
            F(0),
            F(0)};
  }
};

struct RotatedOverlap : RotatedBoxes {
  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    Box<F> box = without_reach(row);
    box.reach_x = reach(box, box.turn.cos, box.turn.sin);
    box.reach_y = reach(box, box.turn.sin, box.turn.cos);
    return box;
  }

  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    const F common = intersection(a, b), initial = (a.x - b.x) * F(0);
    return select_less(F(0), common, common / ratio.whole(common, a.area(), b.area()), initial);
  }

  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    const F common = intersection(a, b);
    const auto derivatives = ratio.derivatives(common, a.area(), b.area());
    differentiate_one(a, b, derivatives.intersection, derivatives.first, for_a);
    differentiate_one(b, a, derivatives.intersection, derivatives.second, for_b);
    for (int column = 0; column < kColumns; ++column) {
      for_a[column] = select_less(F(0), common, for_a[column], F(0));
      for_b[column] = select_less(F(0), common, for_b[column], F(0));
    }
  }

  AreaRatio ratio = {};

 protected:
  /// The box's half extent along a direction, which is given in the box's frame.
  template <typename F>
  FOVEAL_PORTABLE static F reach(const Box<F>& box, F along_width, F along_height) {
    return box.half_width * magnitude(along_width) + box.half_height * magnitude(along_height);
  }

  /// `box` in its own rotated frame, where it is axis-aligned, with the origin at the centre of `seen_from`. The
  /// centres are subtracted first, so precision does not depend on their distance from the image origin.
  template <typename F>
  FOVEAL_PORTABLE static Bounds<F, 2> window_of(const Box<F>& box, const Box<F>& seen_from) {
    const F dx = box.x - seen_from.x, dy = box.y - seen_from.y;
    const F x = box.turn.along_width(dx, dy), y = box.turn.along_height(dx, dy);
    return {{x - box.half_width, y - box.half_height}, {x + box.half_width, y + box.half_height}};
  }

  /// The intersection area, by Green's theorem: the area enclosed by b's boundary after clamping each of its points
  /// into a. It is exactly 0 if an edge of either box separates them, or if one is NaN.
  ///
  /// b is first cropped to a's neighbourhood, and the sums are taken in a's frame. Rounding errors are then small
  /// relative to a's area, however long or thin either box is.
  template <typename F>
  FOVEAL_PORTABLE static F intersection(const Box<F>& a, const Box<F>& b) {
    const Bounds<F, 2> outline = window_of(b, a);
    const Bounds<F, 2> window{{-a.half_width, -a.half_height}, {a.half_width, a.half_height}};
    const Turn<F> turn = a.turn.relative_to(b.turn);
    const F crop_u = F(2) * reach(a, turn.cos, turn.sin), crop_v = F(2) * reach(a, turn.sin, turn.cos);
    const F u[2] = {greater(outline.low[0], -crop_u), lesser(outline.high[0], crop_u)};
    const F v[2] = {greater(outline.low[1], -crop_v), lesser(outline.high[1], crop_v)};
    F x[4], y[4];
    for (int corner = 0; corner < 4; ++corner) {
      x[corner] = turn.along_width(u[(corner + 1) / 2 % 2], v[corner / 2]);
      y[corner] = turn.along_height(u[(corner + 1) / 2 % 2], v[corner / 2]);
    }
    const F per_rise[2] = {safe_reciprocal(y[1] - y[0]), safe_reciprocal(y[2] - y[1])};
    F area(0);
    for (int from = 0; from < 4; ++from) {  // each edge adds the integral of clamped x over clamped y
      const int to = (from + 1) % 4;
      const F run = x[to] - x[from], inverse = from < 2 ? per_rise[from] : -per_rise[from - 2];
      const F y0 = clamped(y[from], window.low[1], window.high[1]), y1 = clamped(y[to], window.low[1], window.high[1]);
      const F x0 = x[from] + run * clamped((y0 - y[from]) * inverse, F(0), F(1));
      const F x1 = x[from] + run * clamped((y1 - y[from]) * inverse, F(0), F(1));
      const F c0 = clamped(x0, window.low[0], window.high[0]), c1 = clamped(x1, window.low[0], window.high[0]);
      const F mean = c0 + (c1 - c0) * safe_reciprocal(x1 - x0) * (x1 - (c0 + c1) * F(0.5));
      area = area + mean * (y1 - y0);
    }
    const F apart = greater(greater(separation(a, outline, turn), separation(b, window_of(a, b), turn)), gap(a, b));
    return select_less(apart, F(0), lesser(area, lesser(a.area(), b.area())), F(0));
  }

  /// The separating axis test: non-negative if an edge of the window separates it from the box.
  template <typename F>
  FOVEAL_PORTABLE static F separation(const Box<F>& box, const Bounds<F, 2>& window, const Turn<F>& turn) {
    return greater(greater(window.low[0], -window.high[0]) - reach(box, turn.cos, turn.sin),
                   greater(window.low[1], -window.high[1]) - reach(box, turn.sin, turn.cos));
  }

  /// A segment of an edge, after clipping to a window.
  template <typename F>
  struct Segment {
    F length, moment;  // the first moment about the edge's midpoint
  };

  /// Liang-Barsky clipping of an edge to the window. An edge that lies on the window's boundary counts half.
  template <typename F>
  FOVEAL_PORTABLE static Segment<F> clip(const F (&middle)[2], const F (&direction)[2], F half_length,
                                         const Bounds<F, 2>& window) {
    F from = -half_length, to = half_length, share(1);
    for (int axis = 0; axis < 2; ++axis) {
      const F inverse = safe_reciprocal(direction[axis]), is_slanted = magnitude(inverse);
      const F low = window.low[axis] - middle[axis], high = window.high[axis] - middle[axis];
      from = select_less(F(0), is_slanted, greater(from, lesser(low * inverse, high * inverse)), from);
      to = select_less(F(0), is_slanted, lesser(to, greater(low * inverse, high * inverse)), to);
      share = select_less(F(0), is_slanted, share, heaviside(-low) * heaviside(high));
    }
    const F length = share * (to - from);
    return {select_less(from, to, length, F(0)), select_less(from, to, length * (from + to) * F(0.5), F(0))};
  }

  /// The intersection's derivative is the outward normal velocity of the box's edges, integrated over their parts
  /// inside the other box.
  template <typename F>
  FOVEAL_PORTABLE static void differentiate_one(const Box<F>& box, const Box<F>& other, F per_intersection, F per_area,
                                                F* derivatives) {
    const Bounds<F, 2> window = window_of(other, box);
    const Turn<F> turn = box.turn.relative_to(other.turn);
    const F across[2] = {turn.cos, -turn.sin}, down[2] = {turn.sin, turn.cos};
    const F u[2] = {box.half_width * across[0], box.half_width * across[1]};
    const F v[2] = {box.half_height * down[0], box.half_height * down[1]};
    const F minus_u[2] = {-u[0], -u[1]}, minus_v[2] = {-v[0], -v[1]};
    const Segment<F> right = clip(u, down, box.half_height, window),
                     left = clip(minus_u, down, box.half_height, window);
    const Segment<F> bottom = clip(v, across, box.half_width, window),
                     top = clip(minus_v, across, box.half_width, window);
    derivatives[0] = per_intersection * box.turn.along_x(right.length - left.length, bottom.length - top.length);
    derivatives[1] = per_intersection * box.turn.along_y(right.length - left.length, bottom.length - top.length);
    derivatives[2] = per_intersection * F(0.5) * (right.length + left.length) + per_area * F(2) * box.half_height;
    derivatives[3] = per_intersection * F(0.5) * (bottom.length + top.length) + per_area * F(2) * box.half_width;
    derivatives[4] =
        per_intersection * F(kRadiansPerDegree) * (right.moment - left.moment - bottom.moment + top.moment);
  }
};

}  // namespace foveal::geometry
