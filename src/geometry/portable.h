// Geometry turns coordinates into taps. It uses nothing of torch, and compiles for the host and for a device.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define FOVEAL_PORTABLE __host__ __device__ __forceinline__
#else
#define FOVEAL_PORTABLE inline __attribute__((always_inline))
#endif

namespace foveal::geometry {

/// A pixel along one axis, and its share in a result.
template <typename T>
struct Tap {
  int32_t index;
  T weight;
};

// Geometry that is written with these runs on numbers, and on vectors for which a back end overloads them.
template <typename T>
FOVEAL_PORTABLE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
FOVEAL_PORTABLE T greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace foveal::geometry
