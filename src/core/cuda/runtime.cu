#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "core/cuda/runtime.h"

namespace foveal::cuda {

c10::DataPtr allocate_bytes(c10::Device device, int64_t bytes) {
  const c10::cuda::CUDAGuard guard(device);
  return c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
}

void zero_bytes(c10::Device device, void* data, int64_t bytes) {
  on_current_stream(device, [&](void* stream) { cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(stream)); });
}

void copy_to_host(c10::Device device, void* to, const void* from, int64_t bytes) {
  on_current_stream(device, [&](void* stream) {
    cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, static_cast<cudaStream_t>(stream));
    cudaStreamSynchronize(static_cast<cudaStream_t>(stream));
  });
}

void on_current_stream(c10::Device device, c10::function_ref<void(void*)> launch) {
  const c10::cuda::CUDAGuard guard(device);
  launch(c10::cuda::getCurrentCUDAStream().stream());
  const cudaError_t error = cudaGetLastError();
  TORCH_CHECK(error != cudaErrorNoKernelImageForDevice, "this foveal was not compiled for the GPU ", device,
              ". Build it again where that GPU is visible, or name it in TORCH_CUDA_ARCH_LIST.");
  TORCH_CHECK(error == cudaSuccess, "foveal got a CUDA error: ", cudaGetErrorString(error));
}

}  // namespace foveal::cuda
