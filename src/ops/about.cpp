// What this build runs on.
#include <torch/library.h>

#include <string>

#include "cpu/isa.h"

namespace foveal {
namespace {

std::string cpu_instruction_set() {
  if (cpu::chosen_isa() == cpu::Isa::kAvx512) return "avx512";
  return cpu::chosen_isa() == cpu::Isa::kAvx2 ? "avx2" : "baseline";
}

bool has_cuda() {
#ifdef FOVEAL_WITH_CUDA
  return true;
#else
  return false;
#endif
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_cpu_instruction_set() -> str", cpu_instruction_set);
  library.def("_has_cuda() -> bool", has_cuda);
}

}  // namespace foveal
