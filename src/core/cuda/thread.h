// Wrappers for the device intrinsics: thread indices, barriers, shuffles, loads, stores and atomics.
//
// Kernels compile for a GPU, and as plain C++ for the tests. There, tests/simulator defines the functions that this
// file declares under `simulator`, so the same code runs with its barriers, shuffles and assertions.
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
enum class Access : uint8_t { kLoad, kStore, kAtomic };
int thread_index();
int64_t block_index();
void sync_threads();
/// A warp barrier that returns every lane's `value`.
const uint64_t* exchange(uint64_t value);
/// Checks the alignment of an access to global memory, and counts it.
void note(Access access, const void* address, int bytes);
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
  FOVEAL_ON_DEVICE_OR(__syncwarp(), simulator::exchange(0));
}

template <typename T>
FOVEAL_PORTABLE T shuffle(T value, int lane) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(kFullMask, value, lane);
#else
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  memcpy(&value, simulator::exchange(bits) + (lane & (kWarpSize - 1)), sizeof(T));
  return value;
#endif
}

/// The mask of the lanes in which `holds` is true.
FOVEAL_PORTABLE unsigned ballot(bool holds) {
#ifdef __CUDA_ARCH__
  return __ballot_sync(kFullMask, holds);
#else
  const uint64_t* votes = simulator::exchange(holds);
  unsigned lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= unsigned(votes[lane]) << lane;
  return lanes;
#endif
}

FOVEAL_PORTABLE int popcount(unsigned bits) {
  return FOVEAL_ON_DEVICE_OR(__popc(bits), __builtin_popcount(bits));
}

/// A read-only global load (__ldg). No thread of this launch may write the address. T's size must equal its alignment.
template <typename T>
FOVEAL_PORTABLE T load(const T* address) {
  static_assert(sizeof(T) == alignof(T) && sizeof(T) <= 16);
#ifdef __CUDA_ARCH__
  using Wide = std::conditional_t<sizeof(T) == 16, uint4, uint2>;
  using Narrow = std::conditional_t<sizeof(T) == 2, unsigned short, unsigned char>;
  using Bits = std::conditional_t<(sizeof(T) > 4), Wide, std::conditional_t<sizeof(T) == 4, unsigned, Narrow>>;
  const Bits bits = __ldg(reinterpret_cast<const Bits*>(address));
  T value;
  memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
#else
  simulator::note(simulator::Access::kLoad, address, sizeof(T));
  return *address;
#endif
}

template <typename T>
FOVEAL_PORTABLE void store(T* address, const T& value) {
  FOVEAL_ON_DEVICE_OR(, simulator::note(simulator::Access::kStore, address, sizeof(T)));
  *address = value;
}

/// An aligned vector, for a single vectorised load or store.
template <typename T, int kCount>
struct alignas(kCount * sizeof(T)) Vector {
  T elements[kCount];
};

template <typename T>
FOVEAL_PORTABLE void atomic_add(T* address, T value) {
  FOVEAL_ON_DEVICE_OR(atomicAdd(address, value),
                      (simulator::note(simulator::Access::kAtomic, address, sizeof(T)), *address += value));
}

FOVEAL_PORTABLE void atomic_add(Vector<float, 4>* address, Vector<float, 4> value) {
  const auto& terms = value.elements;
#if !defined(__CUDA_ARCH__)
  simulator::note(simulator::Access::kAtomic, address, sizeof(value));
  for (int i = 0; i < 4; ++i) address->elements[i] += terms[i];
#elif __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  atomicAdd(reinterpret_cast<float4*>(address), make_float4(terms[0], terms[1], terms[2], terms[3]));
#else
  FOVEAL_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) atomicAdd(address->elements + i, terms[i]);
#endif
}

FOVEAL_PORTABLE void atomic_max(int* address, int value) {
  FOVEAL_ON_DEVICE_OR(atomicMax(address, value), *address = geometry::greater(*address, value));
}

FOVEAL_PORTABLE void atomic_or(unsigned* address, unsigned value) {
  FOVEAL_ON_DEVICE_OR(atomicOr(address, value),
                      (simulator::note(simulator::Access::kAtomic, address, sizeof(value)), *address |= value));
}

}  // namespace foveal::cuda
