#include "engines/points/cuda/grid_source.h"

namespace foveal::cuda {

template <>
FOVEAL_KERNEL_API void run(const GridJob& job, Device device) {
  sample_points(device, job.points, GridSource{job});
}

}  // namespace foveal::cuda
