// Tap after tap, straight on the maps, with no sorting and no copy.
//
// The sweep sorts boxes and interleaves channels, which pays only if each box has enough outputs that share taps. A
// position-sensitive operator with few classes has not, nor has a call with a handful of bins.
#pragma once

#include "kernels/linear_regions.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Does the job and returns true, unless the sweep would be faster.
template <typename T>
bool try_directly(const LinearRegionJob& job);

}  // namespace foveal::cpu::FOVEAL_ISA
