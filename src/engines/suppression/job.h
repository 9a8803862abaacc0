#pragma once

#include <cstdint>

#include "core/backend.h"
#include "core/view.h"
#include "engines/boxes/box_type.h"
#include "geometry/measure.h"

namespace foveal {

struct SuppressionRule {
  double threshold;
  int64_t max_output;     // at least 1
  bool is_greedy = true;  // otherwise a box that is suppressed still suppresses others
};

struct SuppressionJob {
  geometry::Measure measure;
  View boxes;              // (K, k), contiguous, in a basic format, float32 or float64
  View scores;             // (K), likewise
  const int64_t* classes;  // (K), or null if all boxes compete
  SuppressionRule rule;    // whose max_output is at most K
  int64_t* kept;           // result: (max_output)
  int64_t* kept_count;     // result, in host memory
};

}  // namespace foveal
