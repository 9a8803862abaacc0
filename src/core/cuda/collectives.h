// Warp-level reductions and scans. All lanes of the warp must take part.
#pragma once

#include "core/cuda/thread.h"

namespace foveal::cuda {

/// A butterfly all-reduce within each group of `lanes` adjacent lanes. `lanes` must be a power of two.
template <typename T, typename Combine>
FOVEAL_PORTABLE T warp_reduce(T value, int lanes, const Combine& combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, shuffle(value, lane_id() ^ distance));
  }
  return value;
}

template <typename T>
FOVEAL_PORTABLE T warp_sum(T value, int lanes = kWarpSize) {
  return warp_reduce(value, lanes, [](T a, T b) { return a + b; });
}

/// Returns `end` plus the sum of `count` over the lower lanes, and adds the warp's total to `end`.
FOVEAL_PORTABLE int32_t exclusive_scan(int32_t count, int32_t& end) {
  int32_t inclusive = count;
  FOVEAL_DEVICE_UNROLL
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int32_t earlier = shuffle(inclusive, lane_id() - distance);
    if (lane_id() >= distance) inclusive += earlier;
  }
  const int32_t first = end + inclusive - count;
  end += shuffle(inclusive, kWarpSize - 1);
  return first;
}

FOVEAL_PORTABLE unsigned lanemask_lt() {
  return (1U << lane_id()) - 1;
}

}  // namespace foveal::cuda
