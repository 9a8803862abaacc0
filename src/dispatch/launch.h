#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include "cpu/isa.h"
#include "kernels/jobs.h"

namespace foveal {

/// Runs a job on the back end for `device`.
template <typename Job>
void launch(c10::Device device, const Job& job) {
#ifdef FOVEAL_WITH_CUDA
  if (device.is_cuda()) return cuda::run(job, device);
#endif
  TORCH_CHECK(device.is_cpu(), "this foveal was built without CUDA, and got tensors on ", device,
              ". With nvcc on the PATH, build it again: FOVEAL_CUDA=ON pip install --force-reinstall --no-deps "
              "--no-cache-dir <foveal's folder or git URL>");
#ifdef __x86_64__
  if (cpu::chosen_isa() == cpu::Isa::kAvx512) return cpu::avx512::run(job);
  if (cpu::chosen_isa() == cpu::Isa::kAvx2) return cpu::avx2::run(job);
#endif
  cpu::baseline::run(job);
}

}  // namespace foveal
