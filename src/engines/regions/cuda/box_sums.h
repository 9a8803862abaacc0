#pragma once

#include "core/cuda/collectives.h"

namespace foveal::cuda {

/// A block finds the derivative for one coordinate of one box, so it is stored once, and always with the same bits.
template <typename Real>
struct BoxSums {
  static constexpr int kThreads = sizeof(Real) == 4 ? 320 : 256, kRegisters = sizeof(Real) == 4 ? 96 : 255;

  /// Sums the threads' `product` into `row[1 + coordinate]`. The batch index gets a zero.
  FOVEAL_PORTABLE void store_sum(Real product, Real* row, int coordinate) {
    product = warp_sum(product);
    if (lane_id() == 0) of_warp[thread_index() / kWarpSize] = product;
    sync_threads();
    if (thread_index() != 0) return;
    for (int warp = 1; warp < kThreads / kWarpSize; ++warp) product += of_warp[warp];
    if (coordinate == 0) store(row, Real(0));
    store(row + 1 + coordinate, product);
  }

  Real of_warp[kThreads / kWarpSize];
};

}  // namespace foveal::cuda
