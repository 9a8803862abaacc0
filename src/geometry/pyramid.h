#pragma once

#include "geometry/roi.h"

namespace foveal::geometry {

/// Which level of a feature pyramid a box is read from: equation 1 of "Feature Pyramid Networks for Object Detection".
struct LevelRule {
  static constexpr int32_t kNoLevel = -1;

  /// kNoLevel if the box's area is negative, or if its level is not in the pyramid. It then has no taps.
  template <typename T>
  FOVEAL_PORTABLE int32_t level_of(const Roi<T>& roi) const {
    if (levels == 1) return 0;
    constexpr T kLevelEpsilon = 1e-6;
    const T side = std::sqrt((roi.x2 - roi.x1) * (roi.y2 - roi.y1));
    const T octave = std::floor(T(canonical_level) + std::log2(side / T(canonical_scale)) + kLevelEpsilon);
    if (std::isnan(octave)) return kNoLevel;
    const int32_t level = int32_t(lesser(greater(octave, T(finest_octave)), T(coarsest_octave))) - finest_octave;
    return level >= 0 && level < levels ? level : kNoLevel;
  }

  int32_t levels = 1;
  int32_t finest_octave = 0, coarsest_octave = 0;  // -log2 of the first and the last scale
  int64_t canonical_scale = 1, canonical_level = 0;
};

}  // namespace foveal::geometry
