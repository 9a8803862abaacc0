// Loads and stores of global memory, of up to 16 bytes each.
#pragma once

#include "core/cuda/thread.h"

namespace foveal::cuda {

namespace simulator {
enum class Access : uint8_t { kLoad, kStore, kAtomic };
/// Announces an access, so that the simulator can check its alignment and count it as one instruction.
void note(Access access, const void* address, int bytes);
}  // namespace simulator

/// An aligned vector, for a single vectorised load or store.
template <typename T, int kCount>
struct alignas(kCount * sizeof(T)) Vector {
  T elements[kCount];
};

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

}  // namespace foveal::cuda
