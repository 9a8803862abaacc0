#pragma once

#include "core/cuda/collectives.h"

namespace foveal::cuda {

/// Shared memory for a block reduction. One block computes the gradient of one RoI coordinate, so it needs no atomics
/// and is deterministic.
template <typename Real>
struct BoxSums {
  static constexpr int kThreads = sizeof(Real) == 4 ? 320 : 256, kRegisters = sizeof(Real) == 4 ? 96 : 255;

  /// Reduces `product` over the block into `row[1 + coordinate]`. The batch index's gradient is set to zero.
  FOVEAL_PORTABLE void store_sum(Real product, Real* row, int coordinate) {
    product = warp_sum(product);
    if (lane_id() == 0) warp_sums[thread_index() / kWarpSize] = product;
    sync_threads();
    if (thread_index() != 0) return;
    for (int warp = 1; warp < kThreads / kWarpSize; ++warp) product += warp_sums[warp];
    if (coordinate == 0) store(row, Real(0));
    store(row + 1 + coordinate, product);
  }

  Real warp_sums[kThreads / kWarpSize];
};

}  // namespace foveal::cuda
