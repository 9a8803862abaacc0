#pragma once

#include "core/cuda/collectives.h"

namespace foveal::cuda {

/// A block finds the derivative for one coordinate of one box, so it is stored once, and always with the same bits.
template <typename Real>
struct BoxSums {
  static constexpr int kThreads = sizeof(Real) == 4 ? 320 : 256, kRegisters = sizeof(Real) == 4 ? 96 : 255;

  /// Sums the threads' `product` into `row[1 + coordinate]`. The batch index gets a zero.
  FOVEAL_PORTABLE void store_sum(Real product, Real* row, int coordinate) {
    product = sum_of_lanes(product);
    if (lane_in_warp() == 0) of_warp[thread_in_block() / kWarp] = product;
    sync_block();
    if (thread_in_block() != 0) return;
    for (int warp = 1; warp < kThreads / kWarp; ++warp) product += of_warp[warp];
    if (coordinate == 0) store(row, Real(0));
    store(row + 1 + coordinate, product);
  }

  Real of_warp[kThreads / kWarp];
};

}  // namespace foveal::cuda
