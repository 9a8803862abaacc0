// What the threads of a warp work out together. All its lanes must take part.
#pragma once

#include "core/cuda/thread.h"

namespace foveal::cuda {

/// Combines the values of each `lanes` neighbouring lanes, a power of two, and gives the outcome to all of them.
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

/// Gives each lane `count` places in a list, after those of the lanes before it. Returns its first, and moves `end` on.
FOVEAL_PORTABLE int32_t exclusive_scan(int32_t count, int32_t& end) {
  int32_t up_to_own = count;
  FOVEAL_DEVICE_UNROLL
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int32_t earlier = shuffle(up_to_own, lane_id() - distance);
    if (lane_id() >= distance) up_to_own += earlier;
  }
  const int32_t first = end + up_to_own - count;
  end += shuffle(up_to_own, kWarpSize - 1);
  return first;
}

FOVEAL_PORTABLE unsigned lanemask_lt() {
  return (1U << lane_id()) - 1;
}

}  // namespace foveal::cuda
