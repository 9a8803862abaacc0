// torchvision makes a warp's grid with a matrix product in float32. In nearest mode, the product's rounding errors
// choose the pixel wherever a point lies about halfway between two. So its adapter repeats that arithmetic bit for bit.
#pragma once

#include "engines/points/job.h"

namespace foveal {

/// A gather from images, in float32, on a CPU.
struct GemmGridJob {
  PointsJob points;
  float origin[2];     // the (x, y) of the result's first pixel
  float matrix[3][3];  // from (x, y, 1) to a grid's (x, y); under a perspective, to (X, Y, W) for X / W - 1
  bool is_perspective;
  bool fuses;  // whether the host's GEMM adds its second term with a fused multiply-add
};

}  // namespace foveal
