// GIoU, DIoU and CIoU: the IoU of upright boxes less a penalty, which has derivatives even where they do not meet. The
// formulas are torchvision's. See overlap.h.
#pragma once

#include <numbers>

#include "geometry/overlap.h"

namespace foveal::geometry {

enum class Penalty : uint8_t { kNone, kGeneralized, kDistance, kComplete };

/// The small numbers with which losses keep their divisors from zero. They show in boxes that are scaled to [0, 1].
struct Epsilons {
  bool any() const { return area != 0 || height != 0; }
  /// DIoU and CIoU always have one, in the enclosing box's diagonal and in CIoU's weight.
  FOVEAL_PORTABLE double penalty() const { return area != 0 ? area : UprightOverlap<2>::kEpsilon; }

  double area = 0;    // added to the union, and to the enclosing box
  double height = 0;  // added to each box's own height, as Ultralytics does
};

/// To a few ulps. at::vec's own calls SLEEF inside torch, which the kernel library does not link.
template <typename F>
FOVEAL_PORTABLE F arc_tangent(const F& value) {
  using std::numbers::pi, std::numbers::sqrt2;
  // Reduces to |t| <= tan(pi / 8), about the nearest of 0, pi / 4 and pi / 2.
  const F size = magnitude(value), low(sqrt2 - 1), high(sqrt2 + 1);
  const F top = select_less(high, size, F(-1), select_less(low, size, size - F(1), size));
  const F t = top / select_less(high, size, size, select_less(low, size, size + F(1), F(1)));
  constexpr int kTerms = requires { requires sizeof(typename F::value_type) == 4; } || sizeof(F) == 4 ? 9 : 20;
  F sum(0);
  for (int k = kTerms - 1; k >= 0; --k) sum = multiply_add(sum, t * t, F((k % 2 == 0 ? 1.0 : -1.0) / (2 * k + 1)));
  const F angle = sum * t + select_less(high, size, F(pi / 2), select_less(low, size, F(pi / 4), F(0)));
  return select_less(value, F(0), -angle, angle);
}

template <int kAxes>
struct EnclosingOverlap {
  using Plain = UprightOverlap<kAxes>;
  static constexpr int kRank = kAxes, kColumns = Plain::kColumns;
  static constexpr bool kIsCostly = false;

  template <typename F>
  struct Box {
    typename Plain::template Box<F> plain;
    F slant;  // atan(width / height), for CIoU; 0 for a point
  };

  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    Box<F> box{Plain{}.from_row(row), F(0)};
    if (kRank == 2) box.plain.area = side(box, 0) * side(box, 1);
    if (is_complete()) box.slant = arc_tangent(side(box, 0) / select_less(F(0), longer_side(box), side(box, 1), F(1)));
    return box;
  }

  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    const Areas<F> areas = areas_of(a, b);
    const F iou = quotient(areas.common, areas.either) + areas.either * F(0);
    if (penalty == Penalty::kNone) return iou;
    if (penalty == Penalty::kGeneralized) return iou - quotient(areas.enclosing - areas.either, areas.enclosing);
    const F diou = iou - Plain::distance_penalty(a.plain, b.plain, epsilons.penalty());
    return is_complete() ? diou - aspect_weight(a, b, iou) * aspect_mismatch(a, b) : diou;
  }

  /// The gradient of between(). CIoU's weight is a constant.
  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    const Areas<F> areas = areas_of(a, b);
    const bool is_generalized = penalty == Penalty::kGeneralized;
    // The derivatives for the union, for the intersection with that held fixed, and for what each penalty divides by.
    const F inverse = quotient(F(1), areas.either), iou = areas.common * inverse;
    const F by_divisor = is_generalized ? quotient(F(1), areas.enclosing)
                                        : F(penalty == Penalty::kNone ? 0 : 1) /
                                              Plain::squared_diagonal(a.plain, b.plain, epsilons.penalty());
    const F per_union = is_generalized ? by_divisor - iou * inverse : -iou * inverse;
    const F per_common = select_less(F(0), areas.common, inverse - per_union, F(0));
    const F per_divisor = is_generalized ? -areas.either * by_divisor * by_divisor
                                         : Plain::distance_penalty(a.plain, b.plain, epsilons.penalty()) * by_divisor;
    for (int axis = 0; axis < kRank; ++axis) {
      const auto shared = [&](int other) { return Plain::shared(a.plain, b.plain, other); };
      const auto enclosing = [&](int other) { return Plain::enclosing_side(a.plain, b.plain, other); };
      const F inner = per_common * product_of_others(axis, shared);
      const F growth = is_generalized ? product_of_others(axis, enclosing) : F(2) * enclosing(axis);
      const F span = greater(a.plain.high[axis], b.plain.high[axis]) - lesser(a.plain.low[axis], b.plain.low[axis]);
      const F outer = select_less(span, F(0), F(0), per_divisor * growth);
      const F pull = is_generalized ? F(0) : Plain::centre_offset(a.plain, b.plain, axis) * by_divisor;
      // Of two edges, the inner one bounds the intersection, and the outer one the enclosing box.
      const F low = outer + (inner - outer) * heaviside(a.plain.low[axis] - b.plain.low[axis]);
      const F high = outer + (inner - outer) * heaviside(b.plain.high[axis] - a.plain.high[axis]);
      const F own_a = per_union * product_of_others(axis, [&](int other) { return side(a, other); });
      const F own_b = per_union * product_of_others(axis, [&](int other) { return side(b, other); });
      for_a[axis] = -low - own_a - pull;
      for_a[kRank + axis] = high + own_a - pull;
      for_b[axis] = low - inner - outer - own_b + pull;
      for_b[kRank + axis] = inner + outer - high + own_b + pull;
    }
    if (!is_complete()) return;
    const F per_slant = detached(aspect_weight(a, b, iou)) * F(2 * kAspectScale) * (b.slant - a.slant);
    add_slant_derivatives(a, per_slant, for_a);
    add_slant_derivatives(b, -per_slant, for_b);
  }

  /// Every pair of finite boxes has derivatives.
  template <typename F>
  FOVEAL_PORTABLE static F gap(const Box<F>& a, const Box<F>& b) {
    return (position(a) + position(b)) * F(0) - F(1);
  }

  template <typename F>
  FOVEAL_PORTABLE static F position(const Box<F>& box) {
    return Plain::position(box.plain);
  }

  Penalty penalty;
  Epsilons epsilons;

 private:
  static constexpr double kAspectScale = 4 / (std::numbers::pi * std::numbers::pi);

  template <typename F>
  struct Areas {
    F common, either, enclosing;
  };

  FOVEAL_PORTABLE bool is_complete() const { return kRank == 2 && penalty == Penalty::kComplete; }

  template <typename F>
  FOVEAL_PORTABLE F side(const Box<F>& box, int axis) const {
    const F length = box.plain.high[axis] - box.plain.low[axis];
    return axis == 1 ? length + F(epsilons.height) : length;
  }

  template <typename F>
  FOVEAL_PORTABLE F longer_side(const Box<F>& box) const {
    return greater(magnitude(side(box, 0)), magnitude(side(box, 1)));
  }

  template <typename Side>
  FOVEAL_PORTABLE static auto product_of_others(int axis, const Side& side) {
    return kRank == 2 ? side(1 - axis) : side((axis + 1) % kRank) * side((axis + 2) % kRank);
  }

  /// As for the IoU, a divisor of zero gives NaN for rectangles, as in torchvision, and 0 for cuboids.
  template <typename F>
  FOVEAL_PORTABLE static F quotient(const F& top, const F& bottom) {
    return kRank == 2 ? top / bottom : select_less(F(0), magnitude(bottom), top / bottom, F(0));
  }

  template <typename F>
  FOVEAL_PORTABLE Areas<F> areas_of(const Box<F>& a, const Box<F>& b) const {
    F common(1), enclosing(1);
    for (int axis = 0; axis < kRank; ++axis) {
      common = common * greater(F(0), Plain::shared(a.plain, b.plain, axis));
      enclosing = enclosing * Plain::enclosing_side(a.plain, b.plain, axis);
    }
    return {common, a.plain.area + b.plain.area - common + F(epsilons.area), enclosing + F(epsilons.area)};
  }

  /// CIoU's v.
  template <typename F>
  FOVEAL_PORTABLE static F aspect_mismatch(const Box<F>& a, const Box<F>& b) {
    return F(kAspectScale) * (a.slant - b.slant) * (a.slant - b.slant);
  }

  /// CIoU's alpha.
  template <typename F>
  FOVEAL_PORTABLE F aspect_weight(const Box<F>& a, const Box<F>& b, const F& iou) const {
    const F mismatch = aspect_mismatch(a, b);
    return mismatch / (F(1) - iou + mismatch + F(epsilons.penalty()));
  }

  template <typename F>
  FOVEAL_PORTABLE void add_slant_derivatives(const Box<F>& box, const F& per_slant, F* derivatives) const {
    // In units of the longer side, because the squares of a tiny box's sides would underflow.
    const F longer = detached(longer_side(box)), unit = select_less(F(0), longer, longer, F(1));
    const F width = side(box, 0) / unit, height = side(box, 1) / unit;
    const F factor = select_less(F(0), longer, per_slant / (width * width + height * height) / unit, F(0));
    derivatives[0] = derivatives[0] - factor * height, derivatives[kRank] = derivatives[kRank] + factor * height;
    derivatives[1] = derivatives[1] + factor * width, derivatives[kRank + 1] = derivatives[kRank + 1] - factor * width;
  }
};

}  // namespace foveal::geometry
