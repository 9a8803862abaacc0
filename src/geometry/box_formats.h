// The formats of boxes, and the way from each to one of the three *basic* ones that overlaps take.
#pragma once

#include "geometry/angle.h"

namespace foveal::geometry {

enum class Conversion : uint8_t { kNone, kFromXywh, kFromCxcywh, kFromXywhr, kFromFourCorners };

/// The slope is 0 where the length is.
template <typename F>
FOVEAL_PORTABLE F length_of(F x, F y) {
  const F square = x * x + y * y;
  return if_less(F(0), square, square_root(square), square);
}

/// Upright boxes become xyxy, and rotated ones cxcywhr.
template <typename F>
FOVEAL_PORTABLE void convert_box(Conversion conversion, const F* box, F* basic) {
  if (conversion == Conversion::kFromXywh || conversion == Conversion::kFromCxcywh) {
    for (int axis = 0; axis < 2; ++axis) {
      const F before = conversion == Conversion::kFromXywh ? F(0) : box[2 + axis] * F(0.5);
      basic[axis] = box[axis] - before;
      basic[2 + axis] = box[axis] + (box[2 + axis] - before);
    }
    return;
  }
  F x = box[0];
  if (conversion == Conversion::kFromXywhr) {
    for (int column = 2; column < 5; ++column) basic[column] = box[column];
  } else {  // As in torchvision, the first edge gives the width and the angle, and the second the height.
    const F run = box[2] - box[0], rise = box[1] - box[3];
    basic[2] = length_of(run, rise);
    basic[3] = length_of(box[4] - box[2], box[5] - box[3]);
    basic[4] = if_less(F(0), basic[2], angle_of(run, rise) * F(1 / kRadiansPerDegree), F(0));
    x = x + blank_of(box + 6, 2);
  }
  const auto turn = Turn<F>::by_degrees(basic[4]);
  const F u = basic[2] * F(0.5), v = basic[3] * F(0.5);
  basic[0] = x + turn.along_x(u, v);
  basic[1] = box[1] + turn.along_y(u, v);
}

}  // namespace foveal::geometry
