#pragma once

#include <cstdint>
#include <vector>

#include "geometry/roi_align.h"
#include "kernels/backends.h"
#include "kernels/regions.h"

namespace foveal {

/// Which of its three tensors a sampling job computes from the other two.
enum class Pass : uint8_t {
  kGather,    // the samples
  kScatter,   // the maps
  kContract,  // the coordinates' gradient
};

struct RoiAlignJob {
  Pass pass;
  std::vector<Level> levels;
  const int32_t* level_of_box;  // (K), or null if there is one level
  View rois;                    // (K, 5), contiguous, in the compute type
  View directions;              // (order, K, 5), likewise, or without data
  View samples;                 // (K, C, PH, PW)
  View rois_gradient;           // as rois
  int32_t sampling_ratio;
  bool aligned;

  template <typename T>
  geometry::AlignedBoxes<T> boxes() const {
    return {rois.as<T>(),    directions.as<T>(), rois.size[0],   directions.size[0],
            samples.size[2], samples.size[3],    sampling_ratio, aligned};
  }
};
FOVEAL_DECLARE_KERNEL(RoiAlignJob)

}  // namespace foveal
