#pragma once

#include "engines/points/job.h"

namespace foveal {

struct GridSampleJob {
  PointsJob points;
  View grid;                // (N, points..., rank), in the compute type
  View directions;          // (order, N, points..., rank), likewise and contiguous, or without data
  View grid_gradient = {};  // as one direction, if the job contracts
};

}  // namespace foveal
