#pragma once

#include "core/cuda/sums.h"
#include "engines/convolution/job.h"

namespace foveal::cuda {

/// The im2col matrix for a range of output positions in a range of images.
struct Columns {
  View entries;  // (C, window, images * positions), in the input's type; its gradient is in the compute type
  int64_t first_image, first_position, positions;
};

FOVEAL_BACKEND_API void deformable_im2col(Device device, const DeformConvJob& job, const Columns& columns);

/// col2im. From the columns' gradient, accumulates the input's gradient in `sums`, and writes the gradients of the
/// offsets and the mask.
FOVEAL_BACKEND_API void deformable_col2im(Device device, const DeformConvJob& job, const Columns& gradient,
                                          const Sums& sums);

}  // namespace foveal::cuda
