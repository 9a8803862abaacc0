// CUB's block-wide reduction and scan. Each is a member of a kernel's Shared, and all threads of the block call it.
// As in CUB, a barrier must separate two uses of one object.
#pragma once

#include <numeric>

#include "core/cuda/thread.h"

#ifdef __CUDACC__
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#endif

namespace foveal::cuda {

template <typename T, int kThreads>
class BlockReduce {
 public:
  /// The result is valid only in thread 0. T needs an operator+.
  FOVEAL_PORTABLE T sum(T value) {
#ifdef __CUDA_ARCH__
    return Cub(storage_).Reduce(value, [](const T& a, const T& b) { return a + b; });
#else
#ifndef __CUDACC__
    storage_[thread_index()] = value;
    sync_threads();
    for (int other = 1; thread_index() == 0 && other < kThreads; ++other) value = value + storage_[other];
#endif
    return value;
#endif
  }

 private:
#ifdef __CUDACC__
  using Cub = cub::BlockReduce<T, kThreads>;
  typename Cub::TempStorage storage_;
#else
  T storage_[kThreads];
#endif
};

template <int kThreads>
class BlockScan {
 public:
  /// Returns the sum of `count` over the lower threads, and sets `total` to the sum over all.
  FOVEAL_PORTABLE int32_t exclusive_sum(int32_t count, int32_t& total) {
    int32_t before = total = 0;
#ifdef __CUDA_ARCH__
    Cub(storage_).ExclusiveSum(count, before, total);
#elif !defined(__CUDACC__)
    storage_[thread_index()] = count;
    sync_threads();
    if (thread_index() == 0) std::inclusive_scan(storage_, storage_ + kThreads, storage_);
    sync_threads();
    before = storage_[thread_index()] - count, total = storage_[kThreads - 1];
#endif
    return before;
  }

 private:
#ifdef __CUDACC__
  using Cub = cub::BlockScan<int32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  typename Cub::TempStorage storage_;
#else
  int32_t storage_[kThreads];
#endif
};

}  // namespace foveal::cuda
