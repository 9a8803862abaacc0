// Geometry turns coordinates into taps. It uses nothing of torch, and compiles for the host and for a device.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define FOVEAL_PORTABLE __host__ __device__ __forceinline__
#else
#define FOVEAL_PORTABLE inline __attribute__((always_inline))
#endif

// Disables unrolling on the CPU, for long loops that gain nothing from it. CUDA unrolls them, to keep their arrays in
// registers.
#ifdef __CUDACC__
#define FOVEAL_ROLLED
#else
#define FOVEAL_ROLLED _Pragma("GCC unroll 1")
#endif

namespace foveal::geometry {

/// A pixel index along one axis, and its interpolation weight.
template <typename T>
struct Tap {
  int32_t index;
  T weight;
};

// Scalar math primitives. Back ends overload them for SIMD vectors, so geometry that uses them runs on both. lesser()
// and greater() are min and max, and propagate a NaN in their first argument.
template <typename T>
FOVEAL_PORTABLE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
FOVEAL_PORTABLE T greater(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
FOVEAL_PORTABLE T select_less(T a, T b, T then, T otherwise) {
  return a < b ? then : otherwise;
}

template <typename T>
FOVEAL_PORTABLE T multiply_add(T a, T b, T c) {
  return std::fma(a, b, c);
}

template <typename T>
FOVEAL_PORTABLE T round_down(T a) {
  return std::floor(a);
}

template <typename T>
FOVEAL_PORTABLE T round_to_zero(T a) {
  return std::trunc(a);
}

template <typename T>
FOVEAL_PORTABLE T round_to_even(T a) {
  return std::rint(a);
}

template <typename T>
FOVEAL_PORTABLE T magnitude(T a) {
  return std::abs(a);
}

template <typename T>
FOVEAL_PORTABLE T square_root(T a) {
  return std::sqrt(a);
}

template <typename T>
FOVEAL_PORTABLE T exponential(T a) {
  return std::exp(a);
}

/// The value, as a constant under differentiation. Only a Jet has derivatives to drop.
template <typename T>
FOVEAL_PORTABLE T detached(T a) {
  return a;
}

/// 0 if all the values are finite, and otherwise NaN.
template <typename T>
FOVEAL_PORTABLE T nan_unless_finite(const T* values, int count) {
  T initial = values[0] - values[0];                                            // NOLINT(misc-redundant-expression)
  for (int i = 1; i < count; ++i) initial = initial + (values[i] - values[i]);  // NOLINT(misc-redundant-expression)
  return initial;
}

/// Rounds `limit` down to a T. For any T x, x > limit exactly when x > the result.
template <typename T>
T largest_not_above(double limit) {
  const T nearest = T(limit);
  return double(nearest) > limit ? std::nextafter(nearest, -std::numeric_limits<T>::infinity()) : nearest;
}

}  // namespace foveal::geometry
