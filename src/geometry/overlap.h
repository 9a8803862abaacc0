// How much two boxes overlap, and in which order boxes compete.
//
// An *overlap* is a struct like UprightIou, which tells the suppression engine all that it knows of one kind of box.
#pragma once

#include <cstring>
#include <type_traits>

#include "geometry/portable.h"

namespace foveal::geometry {

/// An upright rectangle.
template <typename T>
struct Bounds {
  T x1, y1, x2, y2;
};

/// Intersection over union of upright boxes. `T` is a number, or a vector that holds one box in each lane.
struct UprightIou {
  /// A box has kFields members, all of type T. If they are all NaN, it overlaps nothing.
  template <typename T>
  struct Box {
    T x1, y1, x2, y2, area;
  };
  static constexpr int kFields = 5;
  static constexpr int kColumns = 4;

  template <typename T>
  FOVEAL_PORTABLE static Box<T> from_row(const T* row) {
    return {row[0], row[1], row[2], row[3], (row[2] - row[0]) * (row[3] - row[1])};
  }

  /// Every operation rounds on its own: fusing two would move some overlaps across a threshold. A NaN corner gives NaN
  /// through the area, so it does not matter what lesser() and greater() make of it.
  template <typename T>
  FOVEAL_PORTABLE static T between(const Box<T>& a, const Box<T>& b) {
    const T width = greater(T(0), lesser(a.x2, b.x2) - greater(a.x1, b.x1));
    const T height = greater(T(0), lesser(a.y2, b.y2) - greater(a.y1, b.y1));
    const T intersection = width * height;
    return intersection / (a.area + b.area - intersection);
  }

  /// False for a box that can neither suppress another nor be suppressed.
  template <typename T>
  FOVEAL_PORTABLE static bool competes(const Box<T>& box, double threshold) {
    return !std::isnan(box.area) && (threshold < 0 || (box.x2 > box.x1 && box.y2 > box.y1));
  }

  /// Boxes whose bounds do not meet have no overlap.
  template <typename T>
  FOVEAL_PORTABLE static Bounds<T> bounds(const Box<T>& box) {
    return {box.x1, box.y1, box.x2, box.y2};
  }

  /// If two boxes overlap by more than `threshold`, their bounds share at least this part of either's width and height.
  /// It is 0 for an overlap that allows no such conclusion.
  static double least_shared(double threshold) { return threshold; }
};

/// An unsigned number that rises as the score falls. All NaNs come first and tie, as do the two zeros.
template <typename T>
FOVEAL_PORTABLE auto rank_key(T score) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const T signless_zero = score + T(0);
  Key bits = 0;
  memcpy(&bits, &signless_zero, sizeof(bits));
  const Key key = (bits & kSign) != 0 ? bits : bits ^ ~kSign;
  return std::isnan(score) ? Key{0} : key;
}

}  // namespace foveal::geometry
