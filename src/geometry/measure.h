#pragma once

#include "geometry/gaussian_overlap.h"
#include "geometry/quadrilateral_overlap.h"

namespace foveal::geometry {

/// Which overlap a call asks for.
struct Measure {
  enum class Kind : uint8_t { kUpright, kVolume, kRotated, kQuadrilateral, kGaussian, kCovariance };

  /// Calls `body` with the overlap. A Gaussian one need only be right where it exceeds `threshold`.
  template <typename Body>
  void visit(const Body& body, double threshold = -1) const {
    if (kind == Kind::kGaussian) return body(GaussianOverlap{{}, gaussian_reach(threshold)});
    if (kind == Kind::kCovariance) return body(CovarianceOverlap{{}, gaussian_reach(threshold)});
    visit_ratio(body);
  }

  /// For a measure that is not Gaussian.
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
