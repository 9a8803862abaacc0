#pragma once

#include <c10/macros/Macros.h>
// torch 2.11's divider does not include the macros that it uses.
#include <ATen/cuda/detail/IntegerDivider.cuh>
#include <algorithm>
#include <type_traits>
#include <typeinfo>

#include "core/backend.h"
#include "core/cuda/dynamic_shared.h"
#include "core/cuda/global_memory.h"
#include "core/cuda/runtime.h"

namespace foveal::cuda {

/// A kernel is a struct that derives from this, whose `operator()(Shared&)` is the work of one thread. It may redefine
/// any of these members.
struct Kernel {
  struct Shared {};
  static constexpr int kThreads = 128;
  /// The most registers per thread. A kernel that needs a certain occupancy lowers this, and says why. A spill fails
  /// the tests' build. Without any bound, ptxas would spill a little to reach an occupancy of its own choice.
  static constexpr int kRegisters = 255;
};

/// The thread's index in the grid, for blocks of Kernel::kThreads.
template <typename Index>
FOVEAL_PORTABLE Index global_thread_index() {
  return Index(block_index()) * Kernel::kThreads + thread_index();
}

inline int64_t blocks_for(int64_t items, int64_t per_block = Kernel::kThreads) {
  return (items + per_block - 1) / per_block;
}

/// One axis of a flat index. With 32-bit indices, it divides by multiplying with a magic number.
template <typename Index>
struct Axis {
  Axis() = default;
  explicit Axis(int64_t size) : divider(Index(geometry::greater<int64_t>(size, 1))) {}

  /// Returns `index % size`, and replaces `index` with `index / size`.
  FOVEAL_PORTABLE std::make_signed_t<Index> take(Index& index) const {
    const auto parts = divider.divmod(index);
    index = parts.div;
    return std::make_signed_t<Index>(parts.mod);
  }

  at::cuda::detail::IntDivider<Index> divider;
};

#ifdef __CUDACC__
template <typename Work>
__global__ void __launch_bounds__(Work::kThreads, std::max(65536 / Work::kThreads / Work::kRegisters, 1))
    kernel(const __grid_constant__ Work work) {
  __shared__ typename Work::Shared shared;
  work(shared);
}
#endif

template <typename Work>
void launch(Device device, int64_t blocks, const Work& work, int64_t dynamic_shared_bytes = 0) {
  static_assert(sizeof(Work) <= 4096, "a kernel's arguments must fit every driver's limit");
  if (blocks == 0) return;
  FOVEAL_CHECK(blocks <= INT32_MAX, "foveal: a call on a GPU must take fewer than 2^31 blocks, but takes ", blocks);
#ifdef __CUDACC__
  on_current_stream(device, [&](void* stream) {
    constexpr size_t kWithoutOptIn = 48 << 10;
    if (sizeof(typename Work::Shared) + dynamic_shared_bytes > kWithoutOptIn)
      cudaFuncSetAttribute(kernel<Work>, cudaFuncAttributeMaxDynamicSharedMemorySize, int(dynamic_shared_bytes));
    kernel<<<unsigned(blocks), Work::kThreads, dynamic_shared_bytes, static_cast<cudaStream_t>(stream)>>>(work);
  });
#else
  static_cast<void>(device);
  simulator::run({typeid(Work).name(), blocks, Work::kThreads, sizeof(typename Work::Shared), dynamic_shared_bytes},
                 [&](void* shared) { work(*static_cast<typename Work::Shared*>(shared)); });
#endif
}

}  // namespace foveal::cuda
