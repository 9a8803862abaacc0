// The back ends, and the one function by which each takes work.
//
// A *job* is a plain struct of views that describes one piece of work. It has been checked, and its results are
// allocated and not empty. A back end specialises `run` for each job, and writes all of its results.
#pragma once

#include <cstdint>
#include <string>

#include "core/services.h"

/// An entry point of one back end. It is weak because a build of the kernel library may leave that back end out, and
/// the torch layer is the same for all builds.
#define FOVEAL_BACKEND_API FOVEAL_KERNEL_API __attribute__((weak))

namespace foveal {

enum class Backend : uint8_t { kBaseline, kAvx2, kAvx512, kCuda };

/// The instruction set that torch chose for its own kernels, so ATEN_CPU_CAPABILITY lowers both.
FOVEAL_KERNEL_API Backend cpu_backend();
FOVEAL_KERNEL_API const char* cpu_instruction_set();

/// Raises for a GPU that foveal cannot use.
FOVEAL_KERNEL_API Backend backend_for(Device device);

FOVEAL_KERNEL_API bool has_cuda_kernels();
/// Why the CUDA kernels cannot run here, as a clause that says what to do. Empty if they can.
FOVEAL_KERNEL_API const std::string& gpu_problem();

namespace cpu::baseline {
template <typename Job>
FOVEAL_BACKEND_API void run(const Job& job);
}

namespace cpu::avx2 {
template <typename Job>
FOVEAL_BACKEND_API void run(const Job& job);
}

namespace cpu::avx512 {
template <typename Job>
FOVEAL_BACKEND_API void run(const Job& job);
}

namespace cuda {
template <typename Job>
FOVEAL_BACKEND_API void run(const Job& job, Device device);
}

}  // namespace foveal
