#include "cpu/isa.h"

#include <ATen/Version.h>

namespace foveal::cpu {

Isa chosen_isa() {
  static const Isa isa = [] {
    const std::string capability = at::get_cpu_capability();
    if (capability == "AVX512") return Isa::kAvx512;
    return capability == "AVX2" ? Isa::kAvx2 : Isa::kBaseline;
  }();
  return isa;
}

}  // namespace foveal::cpu
