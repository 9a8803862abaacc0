// The IoU of convex quadrilaterals. It is branchless, with no vertex sort and no epsilon. See overlap.h.
#pragma once

#include "geometry/rotated_overlap.h"

namespace foveal::geometry {

/// A row is four corners (x, y), in the order that convex_hull() gives them. Neighbouring corners may coincide.
struct QuadrilateralOverlap : CentredBoxes {
  static constexpr int kColumns = 8, kFields = 13;
  static constexpr bool kIsAlwaysDouble = true;

  template <typename F>
  struct Box {
    FOVEAL_PORTABLE F area() const { return enclosed; }

    F x, y, reach_x, reach_y, enclosed;
    F xs[4], ys[4];
  };

  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    Box<F> box;
    F left = row[0], right = row[0], top = row[1], bottom = row[1];
    for (int corner = 0; corner < 4; ++corner, row += 2) {
      box.xs[corner] = row[0], box.ys[corner] = row[1];
      left = lesser(left, row[0]), right = greater(right, row[0]);
      top = lesser(top, row[1]), bottom = greater(bottom, row[1]);
    }
    const F initial = nan_unless_finite(box.xs, 4) + nan_unless_finite(box.ys, 4);
    box.reach_x = F(0.5) * (right - left), box.x = left + box.reach_x + initial;
    box.reach_y = F(0.5) * (bottom - top), box.y = top + box.reach_y + initial;
    box.enclosed = F(0.5) * ((box.xs[2] - box.xs[0]) * (box.ys[3] - box.ys[1]) -
                             (box.ys[2] - box.ys[0]) * (box.xs[3] - box.xs[1]));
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
    differentiate_one(a, b, common, derivatives.intersection, derivatives.first, for_a);
    differentiate_one(b, a, common, derivatives.intersection, derivatives.second, for_b);
  }

  AreaRatio ratio = {};

 private:
  /// The edge function: the signed distance of a corner of `other` inside an edge of `box`, times the edge's length.
  template <typename F>
  FOVEAL_PORTABLE static F depth(const Box<F>& box, int edge, const Box<F>& other, int corner) {
    const int end = (edge + 1) % 4;
    return (box.xs[end] - box.xs[edge]) * (other.ys[corner] - box.ys[edge]) -
           (box.ys[end] - box.ys[edge]) * (other.xs[corner] - box.xs[edge]);
  }

  /// 1 for a zero-length edge, which defines no half-plane, and otherwise 0.
  template <typename F>
  FOVEAL_PORTABLE static F is_point(const Box<F>& box, int edge) {
    const int end = (edge + 1) % 4;
    return select_less(F(0), magnitude(box.xs[end] - box.xs[edge]) + magnitude(box.ys[end] - box.ys[edge]), F(0), F(1));
  }

  /// The separating axis test: positive unless an edge of `box` separates it from `other`.
  template <typename F>
  FOVEAL_PORTABLE static F penetration(const Box<F>& box, const Box<F>& other) {
    F least(1);
    FOVEAL_ROLLED
    for (int edge = 0; edge < 4; ++edge) {
      F deepest = is_point(box, edge);
      for (int corner = 0; corner < 4; ++corner) deepest = greater(deepest, depth(box, edge, other, corner));
      least = lesser(least, deepest);
    }
    return least;
  }

  /// The intersection area. Intervals [a0, a1] and [b0, b1] overlap by (|a1 - b0| + |a0 - b1| - |a0 - b0| - |a1 - b1|)
  /// / 2. Integrating that along x gives a signed sum of the areas between each edge of one box and each edge of the
  /// other. Every term is continuous where edges coincide. The result is exactly 0 if an edge of either box separates
  /// them, or if one is NaN.
  template <typename F>
  FOVEAL_PORTABLE static F intersection(const Box<F>& a, const Box<F>& b) {
    F gradients[4];
    for (int j = 0; j < 4; ++j)
      gradients[j] = (b.ys[(j + 1) % 4] - b.ys[j]) * safe_reciprocal(b.xs[(j + 1) % 4] - b.xs[j]);
    F sum(0);
    FOVEAL_ROLLED
    for (int i = 0; i < 4; ++i) {
      const F run = a.xs[(i + 1) % 4] - a.xs[i], gradient = (a.ys[(i + 1) % 4] - a.ys[i]) * safe_reciprocal(run);
      const F left = lesser(a.xs[i], a.xs[(i + 1) % 4]), right = greater(a.xs[i], a.xs[(i + 1) % 4]);
      F between(0);
      for (int j = 0; j < 4; ++j) {
        const F x0 = clamped(b.xs[j], left, right), x1 = clamped(b.xs[(j + 1) % 4], left, right);
        const F d0 = (a.ys[i] - b.ys[j]) + (x0 - a.xs[i]) * gradient - (x0 - b.xs[j]) * gradients[j];
        const F d1 = (a.ys[i] - b.ys[j]) + (x1 - a.xs[i]) * gradient - (x1 - b.xs[j]) * gradients[j];
        const F span = magnitude(d0) + magnitude(d1);
        between = between + (x1 - x0) * (span + F(2) * lesser(d0 * d1, F(0)) * safe_reciprocal(span));
      }
      sum = sum + select_less(run, F(0), between, -between);
    }
    const F meets = lesser(-gap(a, b), lesser(penetration(a, b), penetration(b, a)));
    return select_less(F(0), meets, lesser(F(0.25) * sum, lesser(a.area(), b.area())), F(0));
  }

  /// An area's derivative is the integral of its boundary's outward normal velocity. For the intersection, only the
  /// part of each edge inside the other box counts. An edge that lies on an edge of the other box counts half.
  template <typename F>
  FOVEAL_PORTABLE static void differentiate_one(const Box<F>& box, const Box<F>& other, F common, F per_intersection,
                                                F per_area, F* derivatives) {
    F at_start[4], at_end[4];  // the derivative per unit normal velocity of each edge's two endpoints
    FOVEAL_ROLLED
    for (int edge = 0; edge < 4; ++edge) {
      F from(0), to(1), share(1);
      for (int side = 0; side < 4; ++side) {
        const F start = depth(other, side, box, edge), rise = depth(other, side, box, (edge + 1) % 4) - start;
        const F inverse = safe_reciprocal(rise), crossing = -start * inverse;
        from = select_less(F(0), inverse, greater(from, crossing), from);
        to = select_less(inverse, F(0), lesser(to, crossing), to);
        share = select_less(F(0), magnitude(inverse) + is_point(other, side), share, lesser(share, heaviside(start)));
      }
      const F inside = select_less(from, to, per_intersection * share * (to - from), F(0));
      const F toward_end = select_less(from, to, inside * F(0.5) * (from + to), F(0));
      at_start[edge] = inside - toward_end + F(0.5) * per_area;
      at_end[edge] = toward_end + F(0.5) * per_area;
    }
    for (int corner = 0; corner < 4; ++corner, derivatives += 2) {
      const int last = (corner + 3) % 4, next = (corner + 1) % 4;
      const F x = at_start[corner] * (box.ys[next] - box.ys[corner]) + at_end[last] * (box.ys[corner] - box.ys[last]);
      const F y = at_start[corner] * (box.xs[corner] - box.xs[next]) + at_end[last] * (box.xs[last] - box.xs[corner]);
      derivatives[0] = select_less(F(0), common, x, F(0));
      derivatives[1] = select_less(F(0), common, y, F(0));
    }
  }
};

}  // namespace foveal::geometry
