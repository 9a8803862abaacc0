#pragma once

#include <memory>
#include <vector>

#include "layer/autograd/rules.h"

namespace foveal {

/// The rules for an operator that returns the partial derivatives named by `results`. `forward` and `backward` name the
/// convolution's two operators.
std::shared_ptr<const Rules> deform_conv_rules(const char* forward, const char* backward,
                                               const std::vector<Name>& results);

/// The bias's gradient: sums `grad`, (N, O, [D,] H, W), to (O).
at::Tensor sum_for_each_filter(const at::Tensor& grad);

}  // namespace foveal
