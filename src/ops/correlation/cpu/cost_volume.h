#pragma once

#include "ops/correlation/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Any pass of a job whose windows lie around the pixels' own places.
template <typename T>
void find_cost_volume(const CorrelationJob& job);

}  // namespace foveal::cpu::FOVEAL_ISA
