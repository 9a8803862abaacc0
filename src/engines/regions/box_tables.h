// Prepares a region operator's table of boxes, with no wait for the device.
#pragma once

#include <ATen/core/Tensor.h>

namespace foveal {

/// Gives `boxes`, (K, 5), torchvision's semantics. They get no gradient but keep their graph edge. A non-finite box
/// yields zeros in torchvision, when it does not crash, so it is moved far outside the feature map.
at::Tensor constant_boxes(const at::Tensor& boxes);

}  // namespace foveal
