#pragma once

#include "geometry/gaussian_overlap.h"
#include "geometry/quadrilateral_overlap.h"

namespace foveal::geometry {

/// Selects the IoU variant at run time.
struct Measure {
  enum class Kind : uint8_t { kUpright, kVolume, kRotated, kQuadrilateral, kGaussian, kCovariance };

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
    if (kind == Kind::kUpright) return body(UprightOverlap<2>{ratio});
    if (kind == Kind::kQuadrilateral) return body(QuadrilateralOverlap{{}, ratio});
    kind == Kind::kVolume ? body(UprightOverlap<3>{ratio}) : body(RotatedOverlap{{}, ratio});
  }

  Kind kind;
  AreaRatio ratio;
};

}  // namespace foveal::geometry
