#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

#include "core/view.h"
#include "geometry/overlap.h"

namespace foveal::cuda {

/// The indices of a contiguous float32 or float64 vector by falling value, as int32 in device memory. NaN comes first,
/// and ties keep their order.
c10::DataPtr order_by_score(c10::Device device, const View& scores);

/// A signed key of a score's own width, whose rising order is that of falling scores.
template <typename T>
using SortKey = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <typename T>
FOVEAL_PORTABLE SortKey<T> sort_key(T score) {
  return SortKey<T>(geometry::rank_key(score)) ^ std::numeric_limits<SortKey<T>>::min();
}

/// Writes the indices that sort such keys along their last axis, stably. This is PyTorch's radix sort, from CUB.
void sort_keys(c10::Device device, const View& keys, const View& order);

}  // namespace foveal::cuda
