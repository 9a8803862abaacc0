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

/// Several sums at once, whose shuffles overlap. The host twin takes a single exchange, which is most of its time.
template <typename T, int kCount>
FOVEAL_PORTABLE void warp_sums(T (&values)[kCount], int lanes) {
#ifdef __CUDA_ARCH__
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] += shuffle(values[i], lane_id() ^ distance);
  }
#else
  static_assert(sizeof(values) <= simulator::kExchangeBytes);
  const char* all = simulator::exchange(values, sizeof(values));
  const int first = lane_id() & -lanes;
  for (int i = 0; i < kCount; ++i) {
    values[i] = 0;
    for (int lane = first; lane < first + lanes; ++lane) values[i] += simulator::value_of<T>(all + i * sizeof(T), lane);
  }
#endif
}

template <typename T>
FOVEAL_PORTABLE T warp_sum(T value, int lanes = kWarpSize) {
  T values[1] = {value};
  warp_sums(values, lanes);
  return values[0];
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
