// What host code asks of a device. runtime.cu defines this for a GPU, and tests/simulator for the simulated one.
// All work goes onto the device's current stream.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>
#include <cstdint>

namespace foveal::cuda {

/// From PyTorch's allocator, so it may be freed as soon as the kernels that use it have been launched.
c10::DataPtr allocate_bytes(c10::Device device, int64_t bytes);
void zero_bytes(c10::Device device, void* data, int64_t bytes);
/// Waits for the device.
void copy_to_host(c10::Device device, void* to, const void* from, int64_t bytes);
/// Calls `launch(stream)` with the device current, and raises if the launch failed.
void on_current_stream(c10::Device device, c10::function_ref<void(void*)> launch);

namespace simulator {
void run(const char* name, int64_t blocks, int threads, size_t shared_bytes, c10::function_ref<void(void*)> thread);
}

}  // namespace foveal::cuda
