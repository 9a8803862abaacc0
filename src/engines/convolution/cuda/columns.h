#pragma once

#include "core/cuda/sums.h"
#include "engines/convolution/job.h"

namespace foveal::cuda {

/// A convolution's columns for some positions of some images.
struct Columns {
  View entries;  // (C, window, images * positions), in the compute type
  int64_t first_image, first_position, positions;
};

FOVEAL_BACKEND_API void fill_columns(Device device, const DeformConvJob& job, const Columns& columns);

/// From the columns' gradient, adds to the input's, which `sums` holds, and writes those of the offsets and the mask.
FOVEAL_BACKEND_API void take_columns_back(Device device, const DeformConvJob& job, const Columns& gradient,
                                          const Sums& sums);

}  // namespace foveal::cuda
