#pragma once

#include "ops/correlation/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Runs either pass of a job without coordinates, whose windows are centred on their own pixels.
template <typename T>
void find_cost_volume(const CorrelationJob& job);

}  // namespace foveal::cpu::FOVEAL_ISA
