#include "engines/suppression/cuda/greedy.h"

namespace foveal::cuda {

template <>
FOVEAL_KERNEL_API void run(const SuppressionJob& job, Device device) {
  const auto suppress = [&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(job.boxes.element,
                               [&]<typename T>(T) { *job.kept_count = suppress_greedily<T>(device, job, overlap); });
  };
  job.measure.visit(suppress, job.rule.threshold);
}

}  // namespace foveal::cuda
