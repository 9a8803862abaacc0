// From tensors to the views that kernels take, and back.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/view.h"

namespace foveal {

/// The tensor must be floating, integer or bool, and outlive the view. An undefined one gives a view without data.
View view_of(const at::Tensor& tensor);

/// A tensor over the view's memory, for a back end that hands a part of its work to PyTorch.
at::Tensor tensor_of(const View& view, c10::Device device);

}  // namespace foveal
