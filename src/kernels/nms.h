#pragma once

#include <cstdint>

#include "kernels/backends.h"
#include "kernels/view.h"

namespace foveal {

struct NmsJob {
  View boxes;              // (K, 4), contiguous, float32 or float64
  View scores;             // (K), likewise
  const int64_t* classes;  // (K), or null if all boxes compete
  double iou_threshold;
  int64_t max_output;   // in [1, K]
  int64_t* kept;        // result: room for max_output indices
  int64_t* kept_count;  // result, in host memory
};
FOVEAL_DECLARE_KERNEL(NmsJob)

}  // namespace foveal
