#include <algorithm>

#include "core/cuda/runtime.h"

namespace foveal::cuda {

Memory allocate_bytes(Device device, int64_t bytes) {
  return services.allocate(device, bytes);
}

void zero_bytes(Device device, void* data, int64_t bytes) {
  on_current_stream(device, [&](void* stream) { cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(stream)); });
}

void copy_to_host(Device device, void* to, const void* from, int64_t bytes) {
  on_current_stream(device, [&](void* stream) {
    cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, static_cast<cudaStream_t>(stream));
    cudaStreamSynchronize(static_cast<cudaStream_t>(stream));
  });
}

void on_current_stream(Device device, c10::function_ref<void(void*)> launch) {
  services.with_stream(device, launch);
  const cudaError_t error = cudaGetLastError();
  FOVEAL_CHECK(error != cudaErrorNoKernelImageForDevice, "this foveal was not compiled for the GPU cuda:", int(device),
               ". Build it from source where that GPU is visible, or name it in TORCH_CUDA_ARCH_LIST.");
  FOVEAL_CHECK(error == cudaSuccess, "foveal got a CUDA error: ", cudaGetErrorString(error));
}

bool has_narrow_products(Device device, Element element) {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, int(device));
  return element == Element::kHalf || major >= 8;
}

std::string driver_problem() {
  // A runtime works on every driver of its major version. Device code that is compressed for size needs CUDA 12.4's.
#ifdef FOVEAL_COMPRESSED_FOR_SIZE
  constexpr int kNeeded = std::max(CUDART_VERSION / 1000 * 1000, 12040);
#else
  constexpr int kNeeded = CUDART_VERSION / 1000 * 1000;
#endif
  constexpr const char* kRelease = kNeeded >= 13000 ? "580" : (kNeeded == 12040 ? "550" : "525");
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version >= kNeeded) return "";
  if (version == 0) return "there is no NVIDIA driver";
  const auto dotted = [](int number) {
    return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
  };
  return "the NVIDIA driver supports CUDA " + dotted(version) + ", and foveal's kernels need " + dotted(kNeeded) +
         ". Install driver " + kRelease + " or newer";
}

}  // namespace foveal::cuda
