// Hands a job from the torch layer to the kernel library.
#pragma once

#include <c10/util/Type.h>

#include "core/backend.h"
#include "layer/tensor_view.h"

namespace foveal {

/// Calls a back end's entry point. It is a weak symbol, and null if nobody has specialised it for the job.
template <typename Job, typename... Arguments>
void call_backend(void (*run)(const Job&, Arguments...), const char* backend, const Job& job, Arguments... arguments) {
  const volatile auto address = run;  // or GCC takes any template instance's address to be non-null
  TORCH_CHECK(address != nullptr, "foveal has no ", backend, " kernel for ", c10::demangle_type<Job>(),
              ". It would be a specialisation of run(), marked FOVEAL_KERNEL_API.");
  run(job, arguments...);
}

/// For a job that only ever runs on the CPU.
template <typename Job>
void launch_on_cpu(const Job& job) {
  const Backend backend = cpu_backend();
  const auto vectorized = backend == Backend::kAvx512 ? cpu::avx512::run<Job> : cpu::avx2::run<Job>;
  call_backend(backend == Backend::kBaseline ? cpu::baseline::run<Job> : vectorized, "CPU", job);
}

/// Runs a job on the back end for `device`.
template <typename Job>
void launch(c10::Device device, const Job& job) {
  const Device target = kernel_device(device);
  backend_for(target) == Backend::kCuda ? call_backend(cuda::run<Job>, "CUDA", job, target) : launch_on_cpu(job);
}

}  // namespace foveal
