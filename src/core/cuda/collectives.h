// What the threads of a warp work out together. All its lanes must take part.
#pragma once

#include "core/cuda/thread.h"

namespace foveal::cuda {

/// Combines the values of each `lanes` neighbouring lanes, a power of two, and gives the outcome to all of them.
template <typename T, typename Combine>
FOVEAL_PORTABLE T reduce_lanes(T value, int lanes, const Combine& combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, value_of_lane(value, lane_in_warp() ^ distance));
  }
  return value;
}

template <typename T>
FOVEAL_PORTABLE T sum_of_lanes(T value, int lanes = kWarp) {
  return reduce_lanes(value, lanes, [](T a, T b) { return a + b; });
}

/// Gives each lane `count` places in a list, after those of the lanes before it. Returns its first, and moves `end` on.
FOVEAL_PORTABLE int32_t take_places(int32_t count, int32_t& end) {
  int32_t up_to_own = count;
  FOVEAL_DEVICE_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int32_t earlier = value_of_lane(up_to_own, lane_in_warp() - distance);
    if (lane_in_warp() >= distance) up_to_own += earlier;
  }
  const int32_t first = end + up_to_own - count;
  end += value_of_lane(up_to_own, kWarp - 1);
  return first;
}

FOVEAL_PORTABLE unsigned earlier_lanes() {
  return (1U << lane_in_warp()) - 1;
}

}  // namespace foveal::cuda
