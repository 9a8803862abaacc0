#pragma once

#include <cstdint>

#include "core/backend.h"
#include "core/view.h"
#include "geometry/overlap.h"

namespace foveal {

/// Greedy suppression, for any of the overlaps in geometry/overlap.h.
template <typename Overlap>
struct SuppressionJob {
  View boxes;              // (K, Overlap::kColumns), contiguous, float32 or float64
  View scores;             // (K), likewise
  const int64_t* classes;  // (K), or null if all boxes compete
  double threshold;
  int64_t max_output;   // in [1, K]
  int64_t* kept;        // result: room for max_output indices
  int64_t* kept_count;  // result, in host memory
};

}  // namespace foveal
