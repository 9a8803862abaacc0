// Conversions from each box format to the *basic* format that its IoU kernel takes.
#pragma once

#include "geometry/angle.h"

namespace foveal::geometry {

enum class Conversion : uint8_t { kNone, kFromXywh, kFromCxcywh, kFromXywhr, kToHull, kToMoments };

/// The convex hull of four points (x, y), ordered so that its signed area is positive. An interior point is replaced by
/// a copy of its neighbour.
template <typename F>
FOVEAL_PORTABLE void convex_hull(const F* points, F* hull) {
  const F initial = nan_unless_finite(points, 8);
  F x[4] = {points[0], points[2], points[4], points[6]}, y[4] = {points[1], points[3], points[5], points[7]};
  // Twice the signed area of the quadrilateral a, b, c, d. With d equal to a, it is that of a triangle.
  const auto area = [&](int a, int b, int c, int d) {
    return (x[c] - x[a]) * (y[d] - y[b]) - (y[c] - y[a]) * (x[d] - x[b]);
  };
  const auto swap_if_less = [&](const F& left, const F& right, int a, int b) {
    const F old_x = x[a], old_y = y[a];
    x[a] = select_less(left, right, x[b], old_x), x[b] = select_less(left, right, old_x, x[b]);
    y[a] = select_less(left, right, y[b], old_y), y[b] = select_less(left, right, old_y, y[b]);
  };
  // Of the three polygons through four points, pick the one with the largest area. It never self-intersects.
  const F given = magnitude(area(0, 1, 2, 3)), second = magnitude(area(0, 2, 1, 3)),
          third = magnitude(area(0, 1, 3, 2));
  swap_if_less(given, select_less(second, third, given, second), 1, 2);
  swap_if_less(greater(given, second), third, 2, 3);
  swap_if_less(area(0, 1, 2, 3), F(0), 1, 3);
  for (int corner = 0; corner < 4; ++corner, hull += 2) {
    const int last = (corner + 3) % 4;
    const F bend = area(corner, (corner + 1) % 4, last, corner);
    hull[0] = select_less(bend, F(0), x[last], x[corner]) + initial;
    hull[1] = select_less(bend, F(0), y[last], y[corner]) + initial;
  }
}

/// The hull's centroid, and three times its covariance: (x, y, xx, xy, yy).
template <typename F>
FOVEAL_PORTABLE void moments_of(const F* hull, F* moments) {
  F area(0), x(0), y(0), xx(0), xy(0), yy(0);
  for (int at = 2; at < 6; at += 2) {  // a triangle fan from corner 0, which is taken as the origin
    const F ax = hull[at] - hull[0], ay = hull[at + 1] - hull[1];
    const F bx = hull[at + 2] - hull[0], by = hull[at + 3] - hull[1];
    const F own = ax * by - ay * bx, sx = ax + bx, sy = ay + by;
    area = area + own, x = x + own * sx, y = y + own * sy;
    xx = xx + own * (sx * sx + ax * ax + bx * bx);
    xy = xy + own * (sx * sy + ax * ay + bx * by);
    yy = yy + own * (sy * sy + ay * ay + by * by);
  }
  const F inverse = select_less(F(0), area, F(1) / area, F(0));
  x = x * inverse * F(1.0 / 3), y = y * inverse * F(1.0 / 3);
  moments[0] = hull[0] + x;
  moments[1] = hull[1] + y;
  moments[2] = F(0.25) * xx * inverse - F(3) * x * x;
  moments[3] = F(0.25) * xy * inverse - F(3) * x * y;
  moments[4] = F(0.25) * yy * inverse - F(3) * y * y;
}

/// Upright boxes become xyxy, rotated ones cxcywhr, and four corners their hull or its moments.
template <typename F>
FOVEAL_PORTABLE void convert_box(Conversion conversion, const F* box, F* basic) {
  if (conversion == Conversion::kFromXywh || conversion == Conversion::kFromCxcywh) {
    for (int axis = 0; axis < 2; ++axis) {
      const F before = conversion == Conversion::kFromXywh ? F(0) : box[2 + axis] * F(0.5);
      basic[axis] = box[axis] - before;
      basic[2 + axis] = box[axis] + (box[2 + axis] - before);
    }
  } else if (conversion == Conversion::kFromXywhr) {
    for (int column = 2; column < 5; ++column) basic[column] = box[column];
    const auto turn = Turn<F>::by_degrees(box[4]);
    const F u = box[2] * F(0.5), v = box[3] * F(0.5);
    basic[0] = box[0] + turn.along_x(u, v);
    basic[1] = box[1] + turn.along_y(u, v);
  } else {
    F hull[8];
    convex_hull(box, hull);
    if (conversion == Conversion::kToMoments) return moments_of(hull, basic);
    for (int column = 0; column < 8; ++column) basic[column] = hull[column];
  }
}

}  // namespace foveal::geometry
