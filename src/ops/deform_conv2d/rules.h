#pragma once

#include <memory>
#include <vector>

#include "core/dispatch/rules.h"

namespace foveal {

/// For an operator of the deformable convolution's family that returns the partial derivatives named by `results`.
std::shared_ptr<const Rules> deform_conv_rules(const std::vector<Name>& results);

}  // namespace foveal
