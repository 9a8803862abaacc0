#pragma once

#include "core/view.h"

namespace foveal::cuda {

/// A stable descending argsort of `scores`, (K), which is contiguous float32 or float64. NaN comes first. Returns int32
/// indices in device memory.
Memory order_by_score(Device device, const View& scores);

}  // namespace foveal::cuda
