// The direct route: scalar loops over the taps that access the maps in place, with no sorting or repacking.
//
// The other routes sort boxes and interleave channels, which pays only if each box has enough outputs that share taps.
// A position-sensitive operator with few classes has too few, and so has a call with a handful of bins.
#pragma once

#include "engines/regions/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Does the job and returns true, unless another route would be faster.
template <typename T>
bool try_directly(const LinearRegionJob& job);

}  // namespace foveal::cpu::FOVEAL_ISA
