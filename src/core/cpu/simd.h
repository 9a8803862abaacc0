// The SIMD header for kernels: vector types, loads and stores, and the cross-lane operations below.
#pragma once

#include <ATen/cpu/vec/functional.h>

#include <array>
#include <bit>
#include <tuple>
#include <type_traits>
#include <utility>

#include "core/cpu/load_store.h"
#include "core/cpu/neon.h"
#include "core/cpu/vec.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Builds a struct of vectors. Member `index` is `field(index)`.
template <typename Struct, typename T, typename Field>
FOVEAL_INLINE Struct struct_of(const Field& field) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    return Struct{field(kIndex)...};  // NOLINT(clang-diagnostic-missing-braces): it fills nested members too
  }(std::make_integer_sequence<int, sizeof(Struct) / sizeof(Vec<T>)>());
}

/// Builds a struct of vectors by broadcasting each member of a struct of scalars.
template <typename Struct, typename T, typename Numbers>
FOVEAL_INLINE Struct broadcast_fields(const Numbers& numbers) {
  const auto fields = std::bit_cast<std::array<T, sizeof(Numbers) / sizeof(T)>>(numbers);
  return struct_of<Struct, T>([&](int field) { return Vec<T>(fields[field]); });
}

/// Packs a comparison mask into one bit per lane.
template <typename T>
FOVEAL_INLINE uint32_t movemask(Vec<T> mask) {
#ifdef CPU_CAPABILITY_AVX512
  if constexpr (std::is_same_v<T, float>) return _mm512_movepi32_mask(_mm512_castps_si512(mask));
#endif
#ifdef CPU_CAPABILITY_AVX2
  if constexpr (std::is_same_v<T, float>) return _mm256_movemask_ps(mask);
#endif
#ifdef __aarch64__
  if constexpr (std::is_same_v<T, float>) return neon::movemask(mask);
#endif
  return ~uint32_t((mask & Vec<T>(1)).zero_mask()) & ((1U << kLanes<T>)-1);
}

/// Whether every lane of a comparison mask is set.
template <typename T>
FOVEAL_INLINE bool all_true(Vec<T> mask) {
#ifdef CPU_CAPABILITY_AVX2
  return _mm256_movemask_ps(at::vec::cast<float>(mask)) == 0xFF;
#elif defined(__aarch64__)
  return vminvq_u32(std::bit_cast<uint32x4_t>(mask)) != 0;
#else
  return movemask(mask) == (1U << kLanes<T>)-1;
#endif
}

template <typename T>
FOVEAL_INLINE bool any_greater(Vec<T> a, Vec<T> b) {
#ifdef CPU_CAPABILITY_AVX512
  if constexpr (std::is_same_v<T, float>) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0;
#endif
#ifdef CPU_CAPABILITY_AVX2
  return _mm256_movemask_ps(at::vec::cast<float>(a > b)) != 0;
#endif
#ifdef __aarch64__
  return vmaxvq_u32(std::bit_cast<uint32x4_t>(a > b)) != 0;
#endif
  return (a > b).zero_mask() != (1 << kLanes<T>)-1;
}

/// The greater, or `best` where `value` is NaN.
template <typename T>
FOVEAL_INLINE Vec<T> max_unless_nan(Vec<T> best, Vec<T> value) {
  return greater(best, value);
}

template <typename T>
FOVEAL_INLINE T reduce_add(Vec<T> value) {
  return at::vec::vec_reduce_all<T>([](const Vec<T>& a, const Vec<T>& b) { return a + b; }, value);
}

template <typename T>
FOVEAL_INLINE T reduce_min(Vec<T> value) {
  return at::vec::vec_reduce_all<T>([](const Vec<T>& a, const Vec<T>& b) { return lesser(a, b); }, value);
}

template <typename T>
FOVEAL_INLINE T reduce_max(Vec<T> value) {
  return at::vec::vec_reduce_all<T>([](const Vec<T>& a, const Vec<T>& b) { return greater(a, b); }, value);
}

/// Deinterleaves two vectors into their even and odd elements.
template <typename T>
FOVEAL_INLINE std::pair<Vec<T>, Vec<T>> unzip2(Vec<T> a, Vec<T> b) {
#ifdef __aarch64__
  return neon::unzip2(a, b);
#else
  return at::vec::deinterleave2(a, b);
#endif
}

/// The inverse of unzip2().
template <typename T>
FOVEAL_INLINE std::pair<Vec<T>, Vec<T>> zip2(Vec<T> even, Vec<T> odd) {
#ifdef __aarch64__
  return neon::zip2(even, odd);
#else
  return at::vec::interleave2(even, odd);
#endif
}

/// A kLanes by kLanes tile in registers, one vector per row.
template <typename T>
using Square = at::vec::VectorizedN<T, kLanes<T>>;

template <typename T>
FOVEAL_INLINE void transpose(Square<T>& square) {
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
  if constexpr (std::is_same_v<T, float>) return at::vec::transpose_block(square);
#endif
#ifdef CPU_CAPABILITY_AVX2
  if constexpr (std::is_same_v<T, double>) {
    const __m256d even[2] = {_mm256_unpacklo_pd(square[0], square[1]), _mm256_unpacklo_pd(square[2], square[3])};
    const __m256d odd[2] = {_mm256_unpackhi_pd(square[0], square[1]), _mm256_unpackhi_pd(square[2], square[3])};
    square[0] = _mm256_permute2f128_pd(even[0], even[1], 0x20);
    square[1] = _mm256_permute2f128_pd(odd[0], odd[1], 0x20);
    square[2] = _mm256_permute2f128_pd(even[0], even[1], 0x31);
    square[3] = _mm256_permute2f128_pd(odd[0], odd[1], 0x31);
    return;
  }
#endif
#ifdef __aarch64__
  const auto mix = [&](int a, int b) { std::tie(square[a], square[b]) = zip2<T>(square[a], square[b]); };
  if constexpr (kLanes<T> == 4) mix(0, 2), mix(1, 3), mix(2, 3);
  return mix(0, 1);
#endif
  T rows[kLanes<T>][kLanes<T>], columns[kLanes<T>][kLanes<T>];
  for (int i = 0; i < kLanes<T>; ++i) square[i].store(rows[i]);
  for (int i = 0; i < kLanes<T>; ++i) {
    for (int j = 0; j < kLanes<T>; ++j) columns[i][j] = rows[j][i];
  }
  for (int i = 0; i < kLanes<T>; ++i) square[i] = Vec<T>::loadu(columns[i]);
}

/// Horizontal sums of a kLanes by kLanes tile: lane i is the sum of row i. Each round adds adjacent lanes, and halves
/// the number of vectors.
template <typename T>
FOVEAL_INLINE Vec<T> row_sums(const T* square) {
  Vec<T> rows[kLanes<T>];
  for (int i = 0; i < kLanes<T>; ++i) rows[i] = load<T>(square + i * kLanes<T>);
#ifdef CPU_CAPABILITY_AVX2  // only the last round needs a slow shuffle across the 128-bit halves
  if constexpr (std::is_same_v<T, float>) {
    const auto pairs = [](__m256 a, __m256 b) { return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xDD); };
    const __m256 low = pairs(pairs(rows[0], rows[1]), pairs(rows[2], rows[3]));
    const __m256 high = pairs(pairs(rows[4], rows[5]), pairs(rows[6], rows[7]));
    return _mm256_blend_ps(low, high, 0xF0) + _mm256_permute2f128_ps(low, high, 0x21);
  }
#endif
  FOVEAL_UNROLL
  for (int count = kLanes<T> / 2; count > 0; count /= 2) {
    FOVEAL_UNROLL
    for (int i = 0; i < count; ++i) {
      const auto [even, odd] = unzip2<T>(rows[2 * i], rows[2 * i + 1]);
      rows[i] = even + odd;
    }
  }
  return rows[0];
}

}  // namespace foveal::cpu::FOVEAL_ISA
