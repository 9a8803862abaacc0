// All that only a device can run, apart from the atomics in threads/sums.h.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "cuda/launch.h"

namespace foveal::cuda {

template <typename Thread>
__global__ void __launch_bounds__(LaunchShape::kBlockSize, 1)
    kernel(const __grid_constant__ Thread thread, LaunchShape shape) {
  shape.run(thread, blockIdx.x, threadIdx.x);
}

template <typename Thread>
void launch_threads(c10::Device device, int64_t count, const Thread& thread) {
  static_assert(sizeof(Thread) + sizeof(LaunchShape) <= 4096, "a kernel's arguments must fit every driver's limit");
  if (count == 0) return;
  const c10::cuda::CUDAGuard guard(device);
  const LaunchShape shape = LaunchShape::covering(count);
  kernel<<<unsigned(shape.blocks), LaunchShape::kBlockSize, 0, c10::cuda::getCurrentCUDAStream()>>>(thread, shape);
  const cudaError_t error = cudaGetLastError();
  TORCH_CHECK(error == cudaSuccess, "foveal could not launch a CUDA kernel: ", cudaGetErrorString(error));
}

FOVEAL_INSTANTIATE_LAUNCHES

}  // namespace foveal::cuda
