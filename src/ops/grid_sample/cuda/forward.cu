#include "ops/grid_sample/cuda/grid_source.h"

namespace foveal::cuda {

template <>
void run(const GridSampleJob& job, c10::Device device) {
  const GridSource source{job.grid, job.directions, job.grid_gradient.data};
  const bool is_image = job.points.rank() == 2;
  if (job.points.is_backward) {
    is_image ? sample_points<2, true>(device, job.points, source) : sample_points<3, true>(device, job.points, source);
  } else {
    is_image ? sample_points<2, false>(device, job.points, source)
             : sample_points<3, false>(device, job.points, source);
  }
}

}  // namespace foveal::cuda
