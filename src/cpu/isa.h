#pragma once

#include <cstdint>

namespace foveal::cpu {

enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

/// The instruction set that torch chose for its own kernels, so ATEN_CPU_CAPABILITY lowers it for both.
Isa chosen_isa();

}  // namespace foveal::cpu
