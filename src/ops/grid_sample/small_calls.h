// The calls of grid_sample that accelerate() leaves to PyTorch, mostly because fixed costs would exceed the gain.
#pragma once

#include <ATen/core/ivalue.h>

namespace foveal::ops::grid_sample {

/// For Redirect::is_too_small.
bool is_too_small(c10::ArrayRef<c10::IValue> arguments, bool is_above_autograd);

}  // namespace foveal::ops::grid_sample
