#pragma once

#include "geometry/cuboid_overlap.h"
#include "geometry/enclosing_overlap.h"
#include "geometry/gaussian_overlap.h"
#include "geometry/quadrilateral_overlap.h"

namespace foveal::geometry {

/// Selects the IoU variant at run time.
struct Measure {
  enum class Kind : uint8_t { kUpright, kVolume, kRotated, kTurnedCuboid, kQuadrilateral, kGaussian, kCovariance };

  /// As visit(), for box_iou. It takes every penalty, where NMS takes only the distance.
  template <typename Body>
  void visit_with_penalty(const Body& body) const {
    const bool is_upright = kind == Kind::kUpright || kind == Kind::kVolume;
    if (penalty == Penalty::kNone && (!epsilons.any() || !is_upright || ratio.is_over_first)) return visit(body);
    kind == Kind::kUpright ? body(EnclosingOverlap<2>{penalty, epsilons})
                           : body(EnclosingOverlap<3>{penalty, epsilons});
  }

  /// Calls `body` with the matching overlap struct. ProbIoU need only be accurate where it exceeds `threshold`.
  template <typename Body>
  void visit(const Body& body, double threshold = -1) const {
    if (kind == Kind::kGaussian) return body(GaussianOverlap{{}, gaussian_reach(threshold)});
    if (kind == Kind::kCovariance) return body(CovarianceOverlap{{}, gaussian_reach(threshold)});
    visit_ratio(body);
  }

  /// As visit(), but only for the area-based IoU and IoF, so the ProbIoU kernels are not instantiated.
  template <typename Body>
  void visit_ratio(const Body& body) const {
    const bool is_distance = penalty == Penalty::kDistance;
    if (kind == Kind::kUpright) return body(UprightOverlap<2>{ratio, is_distance});
    if (kind == Kind::kTurnedCuboid) return body(TurnedCuboidOverlap{{{}, ratio}});
    if (kind == Kind::kQuadrilateral) return body(QuadrilateralOverlap{{}, ratio});
    kind == Kind::kVolume ? body(UprightOverlap<3>{ratio, is_distance}) : body(RotatedOverlap{{}, ratio});
  }

  Kind kind;
  AreaRatio ratio;
  Penalty penalty = Penalty::kNone;
  Epsilons epsilons = {};
};

}  // namespace foveal::geometry
