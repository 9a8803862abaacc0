// The IoU of axis-aligned boxes, Soft-NMS's decay, and the sort key for scores.
//
// An *overlap* is a policy struct like UprightOverlap, which gives the kernels everything that depends on the box type.
// `F` is a scalar, or a SIMD vector with one box in each lane.
#pragma once

#include <cstring>
#include <type_traits>

#include "geometry/portable.h"

namespace foveal::geometry {

/// An axis-aligned bounding box in 2D or 3D. Axis 0 is x.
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

/// Selects the denominator: the union for IoU, or the first box's area for IoF.
struct AreaRatio {
  template <typename F>
  FOVEAL_PORTABLE F whole(F intersection, F first, F second) const {
    return (is_over_first ? first : first + second - intersection) + F(epsilon);
  }

  /// The ratio's partial derivatives with respect to the three areas.
  template <typename F>
  struct Derivatives {
    F intersection, first, second;
  };

  template <typename F>
  FOVEAL_PORTABLE Derivatives<F> derivatives(F intersection, F first, F second) const {
    const F inverse = F(1) / whole(intersection, first, second), of_area = -intersection * inverse * inverse;
    if (is_over_first) return {inverse, of_area, F(0)};
    return {inverse - of_area, of_area, of_area};
  }

  bool is_over_first = false;
  double epsilon = 0;  // with which a loss keeps the denominator from zero
};

/// The Heaviside step, with 0.5 at zero. Coincident edges thus split the gradient equally, as in torch.maximum.
template <typename F>
FOVEAL_PORTABLE F heaviside(F value) {
  return select_less(F(0), value, F(1), select_less(value, F(0), F(0), F(0.5)));
}

template <int kAxes>
struct UprightOverlap {
  static constexpr int kRank = kAxes;  // of its bounds
  static constexpr int kColumns = 2 * kRank, kFields = kColumns + 1;
  /// Whether between() is slow enough to justify an early out on gap().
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

  /// The IoU. It uses no FMA, because different rounding would move some results across a threshold. A NaN corner
  /// propagates through the area, so it does not matter how lesser() and greater() treat NaN.
  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    F intersection = greater(F(0), shared(a, b, 0));
    for (int axis = 1; axis < kRank; ++axis) intersection = intersection * greater(F(0), shared(a, b, axis));
    // NaN for an empty union. The IoU with an epsilon is EnclosingOverlap's.
    if (kRank == 2 && !ratio.is_over_first && !subtracts_distance)
      return intersection / (a.area + b.area - intersection);
    const F overlap = intersection / ratio.whole(intersection, a.area, b.area);
    const F initial = (a.area + b.area) * F(0);
    const F plain = kRank == 2 ? overlap + initial : select_less(F(0), intersection, overlap + initial, initial);
    return subtracts_distance ? plain - distance_penalty(a, b, kEpsilon) : plain;
  }

  /// A side of the smallest box that encloses both.
  template <typename F>
  FOVEAL_PORTABLE static F enclosing_side(const Box<F>& a, const Box<F>& b, int axis) {
    return greater(greater(a.high[axis], b.high[axis]) - lesser(a.low[axis], b.low[axis]), F(0));
  }

  template <typename F>
  FOVEAL_PORTABLE static F centre_offset(const Box<F>& a, const Box<F>& b, int axis) {
    return (a.low[axis] + a.high[axis]) * F(0.5) - (b.low[axis] + b.high[axis]) * F(0.5);
  }

  /// The squared diagonal of the enclosing box.
  template <typename F>
  FOVEAL_PORTABLE static F squared_diagonal(const Box<F>& a, const Box<F>& b, double epsilon) {
    F sum(0);
    for (int axis = 0; axis < kRank; ++axis) sum = sum + enclosing_side(a, b, axis) * enclosing_side(a, b, axis);
    return sum + F(epsilon);
  }

  /// What DIoU subtracts from the IoU.
  template <typename F>
  FOVEAL_PORTABLE static F distance_penalty(const Box<F>& a, const Box<F>& b, double epsilon) {
    F sum(0);
    for (int axis = 0; axis < kRank; ++axis) sum = sum + centre_offset(a, b, axis) * centre_offset(a, b, axis);
    return sum / squared_diagonal(a, b, epsilon);
  }

  /// The gradient of between() with respect to both boxes' coordinates, which must be finite. It is zero unless the
  /// boxes intersect.
  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    F sides[kRank];
    for (int axis = 0; axis < kRank; ++axis) sides[axis] = shared(a, b, axis);
    F intersection = sides[0], least = sides[0];
    for (int axis = 1; axis < kRank; ++axis)
      intersection = intersection * sides[axis], least = lesser(least, sides[axis]);
    const auto derivatives = ratio.derivatives(intersection, a.area, b.area);
    for (int axis = 0; axis < kRank; ++axis) {
      F common = derivatives.intersection, own[2] = {derivatives.first, derivatives.second};
      for (int other = 0; other < kRank; ++other) {
        if (other == axis) continue;
        common = common * sides[other];
        own[0] = own[0] * (a.high[other] - a.low[other]);
        own[1] = own[1] * (b.high[other] - b.low[other]);
      }
      const F low = common * heaviside(a.low[axis] - b.low[axis]),
              high = common * heaviside(b.high[axis] - a.high[axis]);
      for_a[axis] = select_less(F(0), least, -low - own[0], F(0));
      for_b[axis] = select_less(F(0), least, low - common - own[1], F(0));
      for_a[kRank + axis] = select_less(F(0), least, high + own[0], F(0));
      for_b[kRank + axis] = select_less(F(0), least, common - high + own[1], F(0));
    }
  }

  /// The separation of the two bounding boxes. The boxes can intersect only if it is negative.
  template <typename F>
  FOVEAL_PORTABLE static F gap(const Box<F>& a, const Box<F>& b) {
    F least = shared(a, b, 0) + (a.area + b.area) * F(0);
    for (int axis = 1; axis < kRank; ++axis) least = lesser(least, shared(a, b, axis));
    return -least;
  }

  /// Any one coordinate of the box, for testing whether the box is NaN.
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

  /// The axis-aligned bounding box. Boxes with disjoint bounds have no overlap.
  template <typename F>
  FOVEAL_PORTABLE static Bounds<F, kRank> bounds(const Box<F>& box) {
    Bounds<F, kRank> bounds;
    for (int axis = 0; axis < kRank; ++axis) bounds.low[axis] = box.low[axis], bounds.high[axis] = box.high[axis];
    return bounds;
  }

  /// A pruning bound: if the IoU exceeds `threshold`, the bounding boxes share at least this fraction of each one's
  /// sides. It is 0 for overlaps that have no such bound.
  double min_shared_fraction(double threshold) const { return ratio.is_over_first ? 0 : threshold; }

  /// The length that both boxes cover along an axis. It is negative if they lie apart.
  template <typename F>
  FOVEAL_PORTABLE static F shared(const Box<F>& a, const Box<F>& b, int axis) {
    return lesser(a.high[axis], b.high[axis]) - greater(a.low[axis], b.low[axis]);
  }

  static constexpr double kEpsilon = 1e-7;  // torchvision's

  AreaRatio ratio = {};
  /// Makes between() the DIoU, for NMS. That is at most the IoU, so all pruning holds. differentiate() ignores it.
  bool subtracts_distance = false;
};

/// Soft-NMS's score decay factor, linear or Gaussian.
template <typename T>
struct SoftDecay {
  template <typename F>
  FOVEAL_PORTABLE F factor(F overlap) const {
    const F lowered = is_gaussian ? exponential(-overlap * overlap / F(sigma))
                                  : select_less(overlap, F(threshold), F(1), F(1) - overlap);
    return select_less(F(0), overlap, lowered, F(1));
  }

  bool is_gaussian;
  T threshold, sigma;
};

/// A radix sort key: ascending keys give descending scores. All NaNs come first and tie, and -0 ties with +0.
template <typename T>
FOVEAL_PORTABLE auto descending_key(T score) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const T signless_zero = score + T(0);
  Key bits = 0;
  memcpy(&bits, &signless_zero, sizeof(bits));
  const Key key = (bits & kSign) != 0 ? bits : bits ^ ~kSign;
  return std::isnan(score) ? Key{0} : key;
}

}  // namespace foveal::geometry
