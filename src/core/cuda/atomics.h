// Atomics on global memory. The simulator runs one thread at a time, so their host twins are plain arithmetic.
#pragma once

#include "core/cuda/global_memory.h"

namespace foveal::cuda {

/// The host twin of an atomic. Returns the old value.
template <typename T, typename Change>
FOVEAL_PORTABLE T simulated_atomic(T* address, const Change& change) {
  simulator::note(simulator::Access::kAtomic, address, sizeof(T));
  const T old = *address;
  *address = change(old);
  return old;
}

/// Returns the old value.
template <typename T>
FOVEAL_PORTABLE T atomic_add(T* address, T value) {
  return FOVEAL_ON_DEVICE_OR(atomicAdd(address, value), simulated_atomic(address, [&](T old) { return old + value; }));
}

/// One instruction from sm_90 on, and four before it.
FOVEAL_PORTABLE void atomic_add(Vector<float, 4>* address, Vector<float, 4> value) {
  const auto& terms = value.elements;
#if !defined(__CUDA_ARCH__)
  simulated_atomic(address, [&](Vector<float, 4> sums) {
    for (int i = 0; i < 4; ++i) sums.elements[i] += terms[i];
    return sums;
  });
#elif __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  atomicAdd(reinterpret_cast<float4*>(address), make_float4(terms[0], terms[1], terms[2], terms[3]));
#else
  FOVEAL_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) atomicAdd(address->elements + i, terms[i]);
#endif
}

/// Stores `value` if the address holds `expected`. Returns what it held.
FOVEAL_PORTABLE int atomic_compare_exchange(int* address, int expected, int value) {
  return FOVEAL_ON_DEVICE_OR(atomicCAS(address, expected, value),
                             simulated_atomic(address, [&](int old) { return old == expected ? value : old; }));
}

FOVEAL_PORTABLE void atomic_max(int* address, int value) {
  FOVEAL_ON_DEVICE_OR(atomicMax(address, value),
                      simulated_atomic(address, [&](int old) { return geometry::greater(old, value); }));
}

FOVEAL_PORTABLE void atomic_or(unsigned* address, unsigned value) {
  FOVEAL_ON_DEVICE_OR(atomicOr(address, value), simulated_atomic(address, [&](unsigned old) { return old | value; }));
}

}  // namespace foveal::cuda
