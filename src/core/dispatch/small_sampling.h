// The calls of grid_sample that accelerate() leaves to PyTorch, because foveal's fixed costs would be more than its
// kernels save. All take the arguments of aten::grid_sampler_2d or aten::grid_sampler_3d.
#pragma once

#include <ATen/core/ivalue.h>

namespace foveal {

/// Whether the call is that small, and PyTorch takes its arguments and has the derivatives that it may need.
bool is_small_sampling(c10::ArrayRef<c10::IValue> arguments);

/// Whether a small call's grid is free of the infinite and huge values that PyTorch turns into NaN or a crash.
bool has_moderate_grid(c10::ArrayRef<c10::IValue> arguments);

}  // namespace foveal
