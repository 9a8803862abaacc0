#pragma once

#include "geometry/gaussian_overlap.h"

namespace foveal::geometry {

/// Which overlap a call asks for.
struct Measure {
  enum class Kind : uint8_t { kUpright, kVolume, kRotated, kGaussian };

  /// Calls `body` with the overlap. A Gaussian one need only be right where it exceeds `threshold`.
  template <typename Body>
  void visit(const Body& body, double threshold = -1) const {
    if (kind == Kind::kGaussian) return body(GaussianOverlap::above(threshold));
    visit_ratio(body);
  }

  /// For a measure that is not Gaussian.
  template <typename Body>
  void visit_ratio(const Body& body) const {
    if (kind == Kind::kUpright) return body(UprightOverlap<2>{ratio});
    kind == Kind::kVolume ? body(UprightOverlap<3>{ratio}) : body(RotatedOverlap{{}, ratio});
  }

  Kind kind;
  AreaRatio ratio;
};

}  // namespace foveal::geometry
