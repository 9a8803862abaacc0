#pragma once

#include "engines/separable/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// For the results kCopies and kLabels.
void copy_pixels(const SeparableJob& job);

}  // namespace foveal::cpu::FOVEAL_ISA
