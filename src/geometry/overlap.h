// How much two upright boxes overlap, and in which order boxes compete.
//
// An *overlap* is a struct like UprightOverlap, which tells the kernels all that they know of one kind of box. `F` is a
// number, or a vector that holds one box in each lane.
#pragma once

#include <cstring>
#include <type_traits>

#include "geometry/portable.h"

namespace foveal::geometry {

/// An upright rectangle or cuboid. Axis 0 is x.
template <typename T, int kRank>
struct Bounds {
  FOVEAL_PORTABLE T side(int axis) const { return high[axis] - low[axis]; }

  FOVEAL_PORTABLE T longest_side() const {
    T longest = side(0);
    for (int axis = 1; axis < kRank; ++axis) longest = greater(longest, side(axis));
    return longest;
  }

  T low[kRank], high[kRank];
};

/// An intersection is divided by the union of two boxes, or else by the area of the first.
struct AreaRatio {
  template <typename F>
  FOVEAL_PORTABLE F whole(F intersection, F first, F second) const {
    return is_over_first ? first : first + second - intersection;
  }

  /// The ratio's derivatives for the three areas.
  template <typename F>
  struct Slopes {
    F intersection, first, second;
  };

  template <typename F>
  FOVEAL_PORTABLE Slopes<F> slopes(F intersection, F first, F second) const {
    const F inverse = F(1) / whole(intersection, first, second), of_area = -intersection * inverse * inverse;
    if (is_over_first) return {inverse, of_area, F(0)};
    return {inverse - of_area, of_area, of_area};
  }

  bool is_over_first = false;
};

/// 1 above zero, 0 below it, and a half on it. Two edges that coincide thus share a slope equally, as in PyTorch.
template <typename F>
FOVEAL_PORTABLE F half_step(F value) {
  return if_less(F(0), value, F(1), if_less(value, F(0), F(0), F(0.5)));
}

template <int kAxes>
struct UprightOverlap {
  static constexpr int kRank = kAxes;  // of its bounds
  static constexpr int kColumns = 2 * kRank, kFields = kColumns + 1;
  /// Whether it pays to look at gap() before between().
  static constexpr bool kIsCostly = false;

  /// A box has kFields members, all of type F. If they are all NaN, so is its overlap with any box.
  template <typename F>
  struct Box {
    F low[kRank], high[kRank], area;
  };

  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    Box<F> box;
    for (int axis = 0; axis < kRank; ++axis) {
      box.low[axis] = row[axis];
      box.high[axis] = row[kRank + axis];
      box.area = axis == 0 ? box.high[0] - box.low[0] : box.area * (box.high[axis] - box.low[axis]);
    }
    return box;
  }

  /// Every operation rounds on its own: fusing two would move some overlaps across a threshold. A NaN corner gives NaN
  /// through the area, so it does not matter what lesser() and greater() make of it.
  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    F intersection = greater(F(0), shared(a, b, 0));
    for (int axis = 1; axis < kRank; ++axis) intersection = intersection * greater(F(0), shared(a, b, axis));
    const F overlap = intersection / ratio.whole(intersection, a.area, b.area);
    if (kRank == 2 && !ratio.is_over_first) return overlap;  // which is NaN for an empty union, as in torchvision
    const F blank = (a.area + b.area) * F(0);
    return kRank == 2 ? overlap + blank : if_less(F(0), intersection, overlap + blank, blank);
  }

  /// The derivatives of between() for the columns of both boxes, which must be finite. They are zero
  /// unless the boxes overlap.
  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    F sides[kRank];
    for (int axis = 0; axis < kRank; ++axis) sides[axis] = shared(a, b, axis);
    F intersection = sides[0], least = sides[0];
    for (int axis = 1; axis < kRank; ++axis)
      intersection = intersection * sides[axis], least = lesser(least, sides[axis]);
    const auto slopes = ratio.slopes(intersection, a.area, b.area);
    for (int axis = 0; axis < kRank; ++axis) {
      F common = slopes.intersection, own[2] = {slopes.first, slopes.second};
      for (int other = 0; other < kRank; ++other) {
        if (other == axis) continue;
        common = common * sides[other];
        own[0] = own[0] * (a.high[other] - a.low[other]);
        own[1] = own[1] * (b.high[other] - b.low[other]);
      }
      const F low = common * half_step(a.low[axis] - b.low[axis]),
              high = common * half_step(b.high[axis] - a.high[axis]);
      for_a[axis] = if_less(F(0), least, -low - own[0], F(0));
      for_b[axis] = if_less(F(0), least, low - common - own[1], F(0));
      for_a[kRank + axis] = if_less(F(0), least, high + own[0], F(0));
      for_b[kRank + axis] = if_less(F(0), least, common - high + own[1], F(0));
    }
  }

  /// How far apart the bounds of two boxes are. They can overlap only if it is negative.
  template <typename F>
  FOVEAL_PORTABLE static F gap(const Box<F>& a, const Box<F>& b) {
    F least = shared(a, b, 0) + (a.area + b.area) * F(0);
    for (int axis = 1; axis < kRank; ++axis) least = lesser(least, shared(a, b, axis));
    return -least;
  }

  /// One of a box's coordinates.
  template <typename F>
  FOVEAL_PORTABLE static F position(const Box<F>& box) {
    return box.low[0];
  }

  /// False for a box that can neither suppress another nor be suppressed.
  template <typename T>
  FOVEAL_PORTABLE static bool competes(const Box<T>& box, double threshold) {
    bool is_proper = true;
    for (int axis = 0; axis < kRank; ++axis) is_proper &= box.high[axis] > box.low[axis];
    return !std::isnan(box.area) && (threshold < 0 || is_proper);
  }

  /// Boxes whose bounds do not meet have no overlap.
  template <typename F>
  FOVEAL_PORTABLE static Bounds<F, kRank> bounds(const Box<F>& box) {
    Bounds<F, kRank> bounds;
    for (int axis = 0; axis < kRank; ++axis) bounds.low[axis] = box.low[axis], bounds.high[axis] = box.high[axis];
    return bounds;
  }

  /// If two boxes overlap by more than `threshold`, their bounds share at least this part of either's sides. It is 0
  /// for an overlap that allows no such conclusion.
  double least_shared(double threshold) const { return ratio.is_over_first ? 0 : threshold; }

  AreaRatio ratio = {};

 private:
  template <typename F>
  FOVEAL_PORTABLE static F shared(const Box<F>& a, const Box<F>& b, int axis) {
    return lesser(a.high[axis], b.high[axis]) - greater(a.low[axis], b.low[axis]);
  }
};

/// By how much Soft-NMS lowers a score.
template <typename T>
struct SoftDecay {
  template <typename F>
  FOVEAL_PORTABLE F factor(F overlap) const {
    const F lowered =
        is_gaussian ? exponential(-overlap * overlap / F(sigma)) : if_less(overlap, F(threshold), F(1), F(1) - overlap);
    return if_less(F(0), overlap, lowered, F(1));
  }

  bool is_gaussian;
  T threshold, sigma;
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
