#pragma once

#include "core/cuda/block_collectives.h"
#include "core/cuda/global_memory.h"

namespace foveal::cuda {

/// Shared memory for a block reduction. One block computes the gradient of one RoI coordinate, so it needs no atomics
/// and is deterministic.
template <typename Real>
struct BoxSums {
  static constexpr int kThreads = 256;

  /// Reduces `product` over the block into `row[1 + coordinate]`. The batch index's gradient is set to zero.
  FOVEAL_PORTABLE void store_sum(Real product, Real* row, int coordinate) {
    product = reduction.sum(product);
    if (thread_index() != 0) return;
    if (coordinate == 0) store(row, Real(0));
    store(row + 1 + coordinate, product);
  }

  BlockReduce<Real, kThreads> reduction;
};

}  // namespace foveal::cuda
