#include "core/backend.h"

#include <ATen/Version.h>
#include <torch/library.h>

#include <string>

#include "core/routes.h"

namespace foveal {
namespace {

#ifdef FOVEAL_WITH_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

Backend cpu_backend() {
  static const Backend backend = [] {
    const std::string capability = at::get_cpu_capability();
    if (capability == "AVX512") return Backend::kAvx512;
    return capability == "AVX2" ? Backend::kAvx2 : Backend::kBaseline;
  }();
  return backend;
}

std::string cpu_instruction_set() {
#ifdef __aarch64__
  return "neon";  // which every such processor has, so it is the baseline
#else
  if (cpu_backend() == Backend::kAvx512) return "avx512";
  return cpu_backend() == Backend::kAvx2 ? "avx2" : "baseline";
#endif
}

bool has_cuda() {
  return kHasCuda;
}

}  // namespace

Backend backend_for(c10::Device device) {
#ifdef FOVEAL_SIMULATES_CUDA
  if (takes_route("simulated GPU", /*is_preferred=*/true)) return Backend::kCuda;
#endif
  if (kHasCuda && device.is_cuda()) return Backend::kCuda;
  TORCH_CHECK(device.is_cpu(), "this foveal was built without CUDA, and got tensors on ", device,
              ". With nvcc on the PATH, build it again: FOVEAL_CUDA=ON pip install --force-reinstall --no-deps "
              "--no-cache-dir <foveal's folder or git URL>");
  return cpu_backend();
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_cpu_instruction_set() -> str", cpu_instruction_set);
  library.def("_has_cuda() -> bool", has_cuda);
}

}  // namespace foveal
