#include "engines/suppression/cuda/greedy.h"

namespace foveal::cuda {

template <>
void run(const SuppressionJob<geometry::UprightOverlap<2>>& job, c10::Device device) {
  in_compute_type(job.boxes.element, [&]<typename T>(T) { *job.kept_count = suppress_greedily<T>(device, job); });
}

}  // namespace foveal::cuda
