// Thread indices, barriers and warp intrinsics.
//
// Kernels compile for a GPU, and as plain C++ for the tests. So each device feature has a small header in this folder,
// with a *host twin* beside the device code. tests/simulator defines the functions in the namespace `simulator`.
#pragma once

#include <c10/macros/Macros.h>

#include <cstring>

#include "geometry/portable.h"

#ifdef __CUDA_ARCH__
#define FOVEAL_DEVICE_UNROLL _Pragma("unroll")
#define FOVEAL_DEVICE_LOOP _Pragma("unroll 1")
#define FOVEAL_DEVICE_ASSERT(condition, message) CUDA_KERNEL_ASSERT((condition) && message)
#define FOVEAL_ON_DEVICE_OR(device, simulated) device
#else
#define FOVEAL_DEVICE_UNROLL
#define FOVEAL_DEVICE_LOOP
#define FOVEAL_DEVICE_ASSERT(condition, message) ((condition) ? void() : ::foveal::cuda::simulator::fail(message))
#define FOVEAL_ON_DEVICE_OR(device, simulated) simulated
#endif

namespace foveal::cuda {

namespace simulator {
int thread_index();
int64_t block_index();
void sync_threads();
inline constexpr int kExchangeBytes = 32;
/// A warp barrier that returns every lane's value, kExchangeBytes apart.
const char* exchange(const void* value, int bytes);

template <typename T>
T value_of(const char* values, int lane) {
  static_assert(sizeof(T) <= kExchangeBytes);
  T value;
  memcpy(&value, values + lane * kExchangeBytes, sizeof(T));
  return value;
}

[[noreturn]] void fail(const char* message);
}  // namespace simulator

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullMask = ~0U;

FOVEAL_PORTABLE int thread_index() {
  return FOVEAL_ON_DEVICE_OR(int(threadIdx.x), simulator::thread_index());
}

FOVEAL_PORTABLE int lane_id() {
  return thread_index() & (kWarpSize - 1);
}

FOVEAL_PORTABLE uint32_t block_index() {
  return FOVEAL_ON_DEVICE_OR(blockIdx.x, uint32_t(simulator::block_index()));
}

FOVEAL_PORTABLE void sync_threads() {
  FOVEAL_ON_DEVICE_OR(__syncthreads(), simulator::sync_threads());
}

// sync_warp(), shuffle() and ballot() use the full mask, so all lanes of the warp must call them together.

FOVEAL_PORTABLE void sync_warp() {
  FOVEAL_ON_DEVICE_OR(__syncwarp(), simulator::exchange("", 0));
}

template <typename T>
FOVEAL_PORTABLE T shuffle(T value, int lane) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(kFullMask, value, lane);
#else
  return simulator::value_of<T>(simulator::exchange(&value, sizeof(T)), lane & (kWarpSize - 1));
#endif
}

/// The mask of the lanes in which `holds` is true.
FOVEAL_PORTABLE unsigned ballot(bool holds) {
#ifdef __CUDA_ARCH__
  return __ballot_sync(kFullMask, holds);
#else
  const char* votes = simulator::exchange(&holds, sizeof(holds));
  unsigned lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= unsigned(votes[lane * simulator::kExchangeBytes]) << lane;
  return lanes;
#endif
}

/// `bits` must not be zero.
FOVEAL_PORTABLE int leading_zeros(unsigned bits) {
  return FOVEAL_ON_DEVICE_OR(__clz(bits), __builtin_clz(bits));
}

FOVEAL_PORTABLE int popcount(unsigned bits) {
  return FOVEAL_ON_DEVICE_OR(__popc(bits), __builtin_popcount(bits));
}

}  // namespace foveal::cuda
