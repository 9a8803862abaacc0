// The back ends, and the one function by which each takes work.
//
// A *job* is a plain struct of views that describes one piece of work. It has been checked, and its results are
// allocated and not empty. A back end specialises `run` for each job, and writes all of its results.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace foveal {

enum class Backend : uint8_t { kBaseline, kAvx2, kAvx512, kCuda };

/// On the CPU this is the instruction set that torch chose for its own kernels, so ATEN_CPU_CAPABILITY lowers both.
Backend backend_for(c10::Device device);

namespace cpu::baseline {
template <typename Job>
void run(const Job& job);
}

namespace cpu::avx2 {
template <typename Job>
void run(const Job& job);
}

namespace cpu::avx512 {
template <typename Job>
void run(const Job& job);
}

namespace cuda {
template <typename Job>
#ifdef FOVEAL_CUDA_MAY_BE_ABSENT  // in a build without CUDA whose objects the tests link to the simulated GPU
__attribute__((weak))
#endif
void run(const Job& job, c10::Device device);
}  // namespace cuda

}  // namespace foveal
