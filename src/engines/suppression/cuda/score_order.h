#pragma once

#include "core/view.h"
#include "geometry/overlap.h"

namespace foveal::cuda {

/// The indices of a contiguous float32 or float64 vector by falling value, as int32 in device memory. NaN comes first,
/// and ties keep their order.
Memory order_by_score(Device device, const View& scores);

/// A signed key of a score's own width, whose rising order is that of falling scores.
template <typename T>
using SortKey = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <typename T>
FOVEAL_PORTABLE SortKey<T> sort_key(T score) {
  return SortKey<T>(geometry::rank_key(score)) ^ std::numeric_limits<SortKey<T>>::min();
}

}  // namespace foveal::cuda
