#pragma once

#include "engines/suppression/job.h"

namespace foveal {

struct DetectionJob {
  geometry::Measure measure;
  View boxes;   // (B, N, k), contiguous, in a basic format, float32 or float64
  View scores;  // (B, N, C), of a floating type, and not empty
  double score_threshold;
  SuppressionRule rule;
  int64_t *indices, *classes;  // results: (B, max_output), padded with -1
  int64_t* counts;             // result: (B)
};

}  // namespace foveal
