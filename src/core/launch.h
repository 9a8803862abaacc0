#pragma once

#include "core/backend.h"

namespace foveal {

/// Runs a job with the CPU's kernels. That is all there is to a job that has no others.
template <typename Job>
void launch_on_cpu(const Job& job, [[maybe_unused]] Backend backend = backend_for(c10::kCPU)) {
#ifdef __x86_64__
  if (backend == Backend::kAvx512) return cpu::avx512::run(job);
  if (backend == Backend::kAvx2) return cpu::avx2::run(job);
#endif
  cpu::baseline::run(job);
}

/// Runs a job on the back end for `device`.
template <typename Job>
void launch(c10::Device device, const Job& job) {
  const Backend backend = backend_for(device);
#if defined(FOVEAL_WITH_CUDA) || defined(FOVEAL_CUDA_MAY_BE_ABSENT)
  if (backend == Backend::kCuda) return cuda::run(job, device);
#endif
  launch_on_cpu(job, backend);
}

}  // namespace foveal
