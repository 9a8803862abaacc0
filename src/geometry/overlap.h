// When one box suppresses another.
#pragma once

#include <cstring>
#include <type_traits>

#include "geometry/portable.h"

namespace foveal::geometry {

/// `T` is a number, or a vector that holds one box in each lane.
template <typename T>
struct Box {
  FOVEAL_PORTABLE static Box at(const T* boxes, int64_t index) {
    const T* row = boxes + 4 * index;
    return {row[0], row[1], row[2], row[3], (row[2] - row[0]) * (row[3] - row[1])};
  }

  T x1, y1, x2, y2, area;
};

/// Every operation rounds on its own: fusing two would move some overlaps across a threshold. A NaN corner gives NaN
/// through the area, so it does not matter what lesser() and greater() make of it.
template <typename T>
FOVEAL_PORTABLE T intersection_over_union(const Box<T>& a, const Box<T>& b) {
  const T width = greater(T(0), lesser(a.x2, b.x2) - greater(a.x1, b.x1));
  const T height = greater(T(0), lesser(a.y2, b.y2) - greater(a.y1, b.y1));
  const T intersection = width * height;
  return intersection / (a.area + b.area - intersection);
}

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
