// The CUDA runtime, as the kernels' host code uses it. runtime.cu defines this for a GPU, and tests/simulator for the
// simulated one. All work goes onto the device's current stream.
#pragma once

#include <cstdint>
#include <string>

#include "core/backend.h"
#include "core/element.h"

namespace foveal::cuda {

/// As Services::allocate.
Memory allocate_bytes(Device device, int64_t bytes);
void zero_bytes(Device device, void* data, int64_t bytes);
/// Synchronises the stream.
void copy_to_host(Device device, void* to, const void* from, int64_t bytes);
/// Calls `launch(stream)` with the device current, and raises if the launch failed.
void on_current_stream(Device device, c10::function_ref<void(void*)> launch);

/// Whether cuBLAS multiplies this 16-bit type into float32 on this GPU.
FOVEAL_BACKEND_API bool has_narrow_products(Device device, Element element);

/// Why the installed driver cannot run the kernels, or "" if it can. It creates no context.
std::string driver_problem();

namespace simulator {
struct Launch {
  const char* mangled_name;
  int64_t blocks;
  int threads;
  int64_t static_shared_bytes, dynamic_shared_bytes;
};
void run(const Launch& launch, c10::function_ref<void(void*)> thread);
}  // namespace simulator

}  // namespace foveal::cuda
