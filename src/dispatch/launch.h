#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include "cpu/isa.h"
#include "kernels/jobs.h"

namespace foveal {

/// Runs a job on the back end for `device`.
template <typename Job>
void launch(c10::Device device, const Job& job) {
  TORCH_CHECK(device.is_cpu(), "foveal has no kernels for ", device, ": move the tensors to the CPU");
#ifdef __x86_64__
  if (cpu::chosen_isa() == cpu::Isa::kAvx512) return cpu::avx512::run(job);
  if (cpu::chosen_isa() == cpu::Isa::kAvx2) return cpu::avx2::run(job);
#endif
  cpu::baseline::run(job);
}

}  // namespace foveal
