// at::vec's vectors, with overloads of the scalar functions in geometry/portable.h. FOVEAL_ISA names the instruction
// set being compiled.
#pragma once

#include <ATen/cpu/vec/vec.h>

#include <array>
#include <limits>
#include <numbers>
#include <type_traits>

#define FOVEAL_INLINE inline __attribute__((always_inline))
// For a short loop that GCC would otherwise fully unroll, and then fail to vectorise.
#define FOVEAL_VECTORIZE _Pragma("omp simd")
#define FOVEAL_UNROLL _Pragma("GCC unroll 16")
// Inlines all that a kernel calls. Where at::vec is made of loops, that takes minutes to compile and gains little.
#if defined(CPU_CAPABILITY_DEFAULT) && defined(__x86_64__)
#define FOVEAL_FLATTEN
#else
#define FOVEAL_FLATTEN __attribute__((flatten))
#endif

// Geometry finds these by argument-dependent lookup when it runs on vectors.
namespace at::vec {
inline namespace CPU_CAPABILITY {

/// `a < b ? then : otherwise`, lane by lane.
template <typename T>
FOVEAL_INLINE Vectorized<T> select_less(Vectorized<T> a, Vectorized<T> b, Vectorized<T> then, Vectorized<T> otherwise) {
#ifdef CPU_CAPABILITY_AVX512  // where at::vec would turn the mask into a vector and back
  if constexpr (std::is_same_v<T, float>)
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
#endif
  return Vectorized<T>::blendv(otherwise, then, a < b);
}

// Minimum and maximum. Both return `a` if either is NaN, as minps and maxps do. NEON's would propagate the NaN.

template <typename T>
FOVEAL_INLINE Vectorized<T> lesser(Vectorized<T> a, Vectorized<T> b) {
#ifdef __aarch64__
  return select_less(b, a, b, a);
#else
  return clamp_max(a, b);
#endif
}

template <typename T>
FOVEAL_INLINE Vectorized<T> greater(Vectorized<T> a, Vectorized<T> b) {
#ifdef __aarch64__
  return select_less(a, b, b, a);
#else
  return clamp_min(a, b);
#endif
}

template <typename T>
FOVEAL_INLINE Vectorized<T> multiply_add(Vectorized<T> a, Vectorized<T> b, Vectorized<T> c) {
  return fmadd(a, b, c);
}

template <typename T>
FOVEAL_INLINE Vectorized<T> round_down(Vectorized<T> a) {
#ifdef __aarch64__
  if constexpr (std::is_same_v<T, float>) return vrndmq_f32(a);
#endif
  return a.floor();
}

template <typename T>
FOVEAL_INLINE Vectorized<T> round_to_zero(Vectorized<T> a) {
  return a.trunc();
}

template <typename T>
FOVEAL_INLINE Vectorized<T> round_to_even(Vectorized<T> a) {
#ifdef __aarch64__
  if constexpr (std::is_same_v<T, float>) return vrndnq_f32(a);
#endif
  return a.round();
}

template <typename T>
FOVEAL_INLINE Vectorized<T> magnitude(Vectorized<T> a) {
  return a.abs();
}

template <typename T>
FOVEAL_INLINE Vectorized<T> square_root(Vectorized<T> a) {
  return a.sqrt();
}

/// 2^n, for whole n in the range of normal exponents. Adding 2^(mantissa bits) moves n + bias into the low bits.
template <typename T>
FOVEAL_INLINE Vectorized<T> power_of_two(Vectorized<T> n) {
  using Int = int_same_size_t<T>;
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1, kBias = std::numeric_limits<T>::max_exponent - 1;
  return cast<T>(cast<Int>(n + Vectorized<T>(T((Int{1} << kMantissaBits) + kBias))) << Vectorized<Int>(kMantissaBits));
}

/// e^a, to about one ulp. at::vec's own calls SLEEF inside torch, which the kernel library does not link.
template <typename T>
FOVEAL_INLINE Vectorized<T> exponential(Vectorized<T> a) {
#if defined(CPU_CAPABILITY_DEFAULT) && !defined(__aarch64__)
  return a.exp();  // the C library's, lane by lane
#else
  using V = Vectorized<T>;
  // a = n ln 2 + r. The high part of ln 2 has so few bits that its product with n is exact.
  constexpr T kLn2High = 0.693359375, kLn2Low = -2.1219444005469058277e-4, kLimit = sizeof(T) == 4 ? 105 : 750;
  const V clamped = lesser(greater(a, V(-kLimit)), V(kLimit));
  const V n = round_to_even(clamped * V(std::numbers::log2e_v<T>));
  const V r = fmadd(n, V(-kLn2Low), fmadd(n, V(-kLn2High), clamped));
  // Taylor's series, whose first omitted term is below half an ulp for |r| <= ln 2 / 2.
  constexpr int kDegree = sizeof(T) == 4 ? 7 : 13;
  constexpr auto kCoefficients = [] {
    std::array<double, kDegree + 1> inverse_factorials{1};
    for (int k = 1; k <= kDegree; ++k) inverse_factorials[k] = inverse_factorials[k - 1] / k;
    return inverse_factorials;
  }();
  V sum{T(kCoefficients[kDegree])};
  FOVEAL_UNROLL
  for (int k = kDegree - 1; k >= 0; --k) sum = fmadd(sum, r, V(T(kCoefficients[k])));
  // Scaling in two steps lets the result become subnormal, zero or infinite.
  const V half = round_down(n * V(0.5));
  return sum * power_of_two(half) * power_of_two(n - half);
#endif
}

}  // namespace CPU_CAPABILITY
}  // namespace at::vec

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
using Vec = at::vec::Vectorized<T>;

template <typename T>
inline constexpr int kLanes = Vec<T>::size();

/// Whether a Vec is one of the processor's registers, and not a loop.
#if defined(CPU_CAPABILITY_DEFAULT) && !defined(__aarch64__)
inline constexpr bool kHasVectorRegisters = false;
#else
inline constexpr bool kHasVectorRegisters = true;
#endif

using at::vec::fmadd;

}  // namespace foveal::cpu::FOVEAL_ISA
