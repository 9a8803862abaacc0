#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

#include "core/view.h"

namespace foveal::cuda {

/// The indices of a contiguous float32 or float64 vector by falling value, as int32 in device memory. NaN comes first,
/// and ties keep their order.
c10::DataPtr order_by_score(c10::Device device, const View& scores);

/// Writes the indices that sort the keys, which are int32 or int64, stably. This is PyTorch's radix sort, from CUB.
void sort_keys(c10::Device device, const View& keys, const View& order);

}  // namespace foveal::cuda
