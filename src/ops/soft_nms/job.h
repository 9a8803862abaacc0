#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "engines/boxes/box_type.h"
#include "geometry/measure.h"

namespace foveal {

struct SoftSuppressionJob {
  template <typename T>
  geometry::SoftDecay<T> decay() const {
    return {is_gaussian, T(threshold), T(sigma)};
  }

  geometry::Measure measure;
  View boxes;              // (K, k), contiguous, in a basic format; float64, or float32 if that holds every index
  View scores;             // (K), likewise
  const int64_t* classes;  // (K), or null if all boxes compete
  bool is_gaussian;
  double threshold, sigma, min_score;
  int64_t max_output;   // in [1, K]
  int64_t* kept;        // result: (max_output)
  View kept_scores;     // result: likewise, in the scores' type
  int64_t* kept_count;  // result, in host memory
};

}  // namespace foveal
