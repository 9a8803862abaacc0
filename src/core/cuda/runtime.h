// The CUDA runtime, as the kernels' host code uses it. runtime.cu defines this for a GPU, and tests/simulator for the
// simulated one. All work goes onto the device's current stream.
#pragma once

#include <cstdint>
#include <string>

#include "core/services.h"

namespace foveal::cuda {

/// As Services::allocate.
Memory allocate_bytes(Device device, int64_t bytes);
void zero_bytes(Device device, void* data, int64_t bytes);
/// Synchronises the stream.
void copy_to_host(Device device, void* to, const void* from, int64_t bytes);
/// Calls `launch(stream)` with the device current, and raises if the launch failed.
void on_current_stream(Device device, c10::function_ref<void(void*)> launch);

/// Why the installed driver cannot run the kernels, or "" if it can. It creates no context.
std::string driver_problem();

namespace simulator {
void run(const char* name, int64_t blocks, int threads, size_t shared_bytes, c10::function_ref<void(void*)> thread);
}

}  // namespace foveal::cuda
