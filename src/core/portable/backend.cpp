// The only file that knows which back ends a build has, so choosing others recompiles nothing else.
#include "core/backend.h"

#include "core/routes.h"

#ifdef FOVEAL_WITH_CUDA
#include "core/cuda/runtime.h"
#endif

namespace foveal {

Services services;

Backend cpu_backend() {
#ifdef FOVEAL_ONLY_CPU_BACKEND
  return Backend::FOVEAL_ONLY_CPU_BACKEND;
#else
  static const Backend backend = [] {
    const std::string capability = services.cpu_capability();
    if (capability == "AVX512") return Backend::kAvx512;
    return capability == "AVX2" ? Backend::kAvx2 : Backend::kBaseline;
  }();
  return backend;
#endif
}

const char* cpu_instruction_set() {
#ifdef __aarch64__
  return "neon";  // which every such processor has, so it is the baseline
#else
  if (cpu_backend() == Backend::kAvx512) return "avx512";
  return cpu_backend() == Backend::kAvx2 ? "avx2" : "baseline";
#endif
}

bool has_cuda_kernels() {
#ifdef FOVEAL_WITH_CUDA
  return true;
#else
  return false;
#endif
}

const std::string& gpu_problem() {
#ifdef FOVEAL_WITH_CUDA
  static const std::string problem = cuda::driver_problem();
#else
  static const std::string problem =
      "this foveal was built without CUDA. Install its wheel, or build it again with nvcc on the PATH and "
      "FOVEAL_CUDA=ON";
#endif
  return problem;
}

Backend backend_for(Device device) {
#ifdef FOVEAL_SIMULATES_CUDA
  if (takes_route(Route::kSimulatedGpu, /*is_preferred=*/true)) return Backend::kCuda;
#endif
  if (device == Device::kCpu) return cpu_backend();
  FOVEAL_CHECK(gpu_problem().empty(), "foveal cannot take tensors on cuda:", int(device), ", because ", gpu_problem());
  return Backend::kCuda;
}

}  // namespace foveal
