#pragma once

#include "core/view.h"
#include "geometry/overlap.h"

namespace foveal::cuda {

/// A stable descending argsort of `scores`, (K), which is contiguous float32 or float64. NaN comes first. Returns int32
/// indices in device memory.
Memory order_by_score(Device device, const View& scores);

/// A signed integer key of the score's width. Ascending keys give descending scores.
template <typename T>
using SortKey = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <typename T>
FOVEAL_PORTABLE SortKey<T> sort_key(T score) {
  return SortKey<T>(geometry::descending_key(score)) ^ std::numeric_limits<SortKey<T>>::min();
}

}  // namespace foveal::cuda
