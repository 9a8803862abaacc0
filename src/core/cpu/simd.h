// at::vec, and the little that kernels need beyond it. FOVEAL_ISA names the instruction set being compiled.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include <array>
#include <bit>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "core/cpu/neon.h"
#include "core/view.h"
#include "geometry/portable.h"

#define FOVEAL_INLINE inline __attribute__((always_inline))
// For a short loop that GCC would otherwise unroll before it thinks of vectors.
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
FOVEAL_INLINE Vectorized<T> if_less(Vectorized<T> a, Vectorized<T> b, Vectorized<T> then, Vectorized<T> otherwise) {
#ifdef CPU_CAPABILITY_AVX512  // where at::vec would turn the mask into a vector and back
  if constexpr (std::is_same_v<T, float>)
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
#endif
  return Vectorized<T>::blendv(otherwise, then, a < b);
}

// Both give `a` if either is NaN, as x86's instructions do. Arm's would give the NaN.

template <typename T>
FOVEAL_INLINE Vectorized<T> lesser(Vectorized<T> a, Vectorized<T> b) {
#ifdef __aarch64__
  return if_less(b, a, b, a);
#else
  return clamp_max(a, b);
#endif
}

template <typename T>
FOVEAL_INLINE Vectorized<T> greater(Vectorized<T> a, Vectorized<T> b) {
#ifdef __aarch64__
  return if_less(a, b, b, a);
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

template <typename T>
FOVEAL_INLINE Vectorized<T> exponential(Vectorized<T> a) {
#ifdef __aarch64__
  if constexpr (std::is_same_v<T, float>) return a.exp_u20();
#endif
  return a.exp();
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

FOVEAL_INLINE Vec<float> load_bytes(const uint8_t* from) {
#if defined(CPU_CAPABILITY_AVX512)
  return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(CPU_CAPABILITY_AVX2)
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#elif defined(__aarch64__)
  return neon::widen(from);
#else
  float values[kLanes<float>];
  for (int i = 0; i < kLanes<float>; ++i) values[i] = from[i];
  return Vec<float>::loadu(values);
#endif
}

/// As stored_as() would.
FOVEAL_INLINE void store_bytes(uint8_t* to, Vec<float> value) {
#if defined(CPU_CAPABILITY_AVX512)
  const __m512i whole = _mm512_cvtps_epi32(lesser(value, Vec<float>(255)));  // NaN becomes negative
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(_mm512_max_epi32(whole, __m512i{})));
#elif defined(CPU_CAPABILITY_AVX2)
  const __m256i whole = _mm256_cvtps_epi32(lesser(value, Vec<float>(255)));
  const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
  _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
#elif defined(__aarch64__)
  neon::narrow(to, value);
#else
  float values[kLanes<float>];
  value.store(values);
  for (int i = 0; i < kLanes<float>; ++i) to[i] = stored_as<uint8_t>(values[i]);
#endif
}

template <typename T, typename Stored>
FOVEAL_INLINE Vec<T> load(const Stored* from) {
  if constexpr (std::is_same_v<T, Stored>) {
    return Vec<T>::loadu(from);
  } else if constexpr (std::is_same_v<Stored, uint8_t>) {
    return load_bytes(from);
  } else {
#ifdef __aarch64__
    return neon::widen(from);
#else
    Vec<T> value;
    at::vec::load_to_float(from, value);
    return value;
#endif
  }
}

/// The first `count` lanes, and zeros.
template <typename T, typename Stored>
FOVEAL_INLINE Vec<T> load(const Stored* from, int64_t count) {
  if (count >= kLanes<T>) return load<T>(from);
#ifdef CPU_CAPABILITY_AVX512  // where a masked access would touch a second cache line
  if constexpr (std::is_same_v<Stored, float>) {
    if (__builtin_constant_p(count) && count == 8) return _mm512_zextps256_ps512(_mm256_loadu_ps(from));
    if (__builtin_constant_p(count) && count == 4) return _mm512_zextps128_ps512(_mm_loadu_ps(from));
  }
#endif
#ifdef CPU_CAPABILITY_AVX2
  if constexpr (std::is_same_v<Stored, float>) {
    if (__builtin_constant_p(count) && count == 4) return _mm256_zextps128_ps256(_mm_loadu_ps(from));
  }
#endif
#ifdef __aarch64__
  if constexpr (std::is_same_v<Stored, float>) return neon::load_some(from, count);
#endif
  if constexpr (std::is_same_v<T, Stored>) {
    return Vec<T>::loadu(from, count);
  } else if constexpr (std::is_same_v<Stored, uint8_t>) {
    uint8_t bytes[kLanes<T>] = {};
    std::memcpy(bytes, from, std::max<int64_t>(count, 0));
    return load_bytes(bytes);
  } else {
    return std::get<0>(at::vec::convert_to_float<Stored>(Vec<Stored>::loadu(from, int(count))));
  }
}

/// `count` elements that lie `stride` apart, and zeros.
template <typename T>
FOVEAL_INLINE Vec<T> load_strided(const T* from, int64_t stride, int64_t count) {
  if (stride == 1) return load<T>(from, count);
  alignas(64) T values[kLanes<T>];
  for (int i = 0; i < kLanes<T>; ++i) values[i] = i < count ? from[i * stride] : T(0);
  return load<T>(values);
}

/// AMD's processors before Zen 4 take dozens of cycles for AVX2's masked store, so there it goes in halving pieces.
template <typename T>
FOVEAL_INLINE void store_some(T* to, Vec<T> value, int64_t count) {
#ifdef CPU_CAPABILITY_AVX2
  const __m256 all = at::vec::cast<float>(value);
  const int64_t floats = std::max<int64_t>(count, 0) * int64_t{sizeof(T) / sizeof(float)};
  auto* next = reinterpret_cast<float*>(to);
  __m128 rest = _mm256_castps256_ps128(all);
  if ((floats & 4) != 0) _mm_storeu_ps(next, rest), rest = _mm256_extractf128_ps(all, 1), next += 4;
  if ((floats & 2) != 0) _mm_storeu_si64(next, _mm_castps_si128(rest)), rest = _mm_movehl_ps(rest, rest), next += 2;
  if ((floats & 1) != 0) _mm_store_ss(next, rest);
#else
#ifdef __aarch64__
  if constexpr (std::is_same_v<T, float>) return neon::store_some(to, value, count);
#endif
  value.store(to, int(count));
#endif
}

/// The first `count` lanes, or all.
template <typename T, typename Stored>
FOVEAL_INLINE void store(Stored* to, Vec<T> value, int64_t count = kLanes<T>) {
#ifdef CPU_CAPABILITY_AVX512
  if constexpr (std::is_same_v<Stored, float>) {
    if (__builtin_constant_p(count) && count == 8) return _mm256_storeu_ps(to, _mm512_castps512_ps256(value));
    if (__builtin_constant_p(count) && count == 4) return _mm_storeu_ps(to, _mm512_castps512_ps128(value));
  }
#endif
  if constexpr (std::is_same_v<T, Stored>) {
    count >= kLanes<T> ? value.store(to) : store_some(to, value, count);
  } else if constexpr (std::is_same_v<Stored, uint8_t>) {
    uint8_t bytes[kLanes<T>];
    store_bytes(count >= kLanes<T> ? to : bytes, value);
    if (count < kLanes<T>) std::memcpy(to, bytes, std::max<int64_t>(count, 0));
  } else {
    const Vec<Stored> rounded = at::vec::convert_from_float<Stored>(value, value);
    count >= kLanes<T> ? rounded.store(to, kLanes<T>) : rounded.store(to, int(count));
  }
}

/// The lanes must be whole numbers that fit 32 bits.
template <typename T, typename Integer>
FOVEAL_INLINE void store_integers(Integer* __restrict to, Vec<T> value) {
  alignas(64) T whole[kLanes<T>];
  store(whole, value);
  FOVEAL_VECTORIZE
  for (int i = 0; i < kLanes<T>; ++i) to[i] = int32_t(whole[i]);
}

/// A struct whose members are all vectors, from `field(index)` for each.
template <typename Struct, typename T, typename Field>
FOVEAL_INLINE Struct struct_of(const Field& field) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    return Struct{field(kIndex)...};  // NOLINT(clang-diagnostic-missing-braces): it fills nested members too
  }(std::make_integer_sequence<int, sizeof(Struct) / sizeof(Vec<T>)>());
}

/// The same, with the members of a struct of numbers in all lanes.
template <typename Struct, typename T, typename Numbers>
FOVEAL_INLINE Struct broadcast_fields(const Numbers& numbers) {
  const auto fields = std::bit_cast<std::array<T, sizeof(Numbers) / sizeof(T)>>(numbers);
  return struct_of<Struct, T>([&](int field) { return Vec<T>(fields[field]); });
}

/// A bit for each lane of the outcome of comparisons.
template <typename T>
FOVEAL_INLINE uint32_t lanes_where(Vec<T> mask) {
#ifdef CPU_CAPABILITY_AVX2
  if constexpr (std::is_same_v<T, float>) return _mm256_movemask_ps(mask);
#endif
#ifdef __aarch64__
  if constexpr (std::is_same_v<T, float>) return neon::lanes_where(mask);
#endif
  return ~uint32_t((mask & Vec<T>(1)).zero_mask()) & ((1U << kLanes<T>)-1);
}

/// For the outcome of comparisons.
template <typename T>
FOVEAL_INLINE bool holds_in_all_lanes(Vec<T> mask) {
#ifdef CPU_CAPABILITY_AVX2
  return _mm256_movemask_ps(at::vec::cast<float>(mask)) == 0xFF;
#elif defined(__aarch64__)
  return vminvq_u32(std::bit_cast<uint32x4_t>(mask)) != 0;
#else
  return (mask & Vec<T>(1)).zero_mask() == 0;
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
FOVEAL_INLINE T sum_of_lanes(Vec<T> value) {
  return at::vec::vec_reduce_all<T>([](const Vec<T>& a, const Vec<T>& b) { return a + b; }, value);
}

template <typename T>
FOVEAL_INLINE T least_of_lanes(Vec<T> value) {
  return at::vec::vec_reduce_all<T>([](const Vec<T>& a, const Vec<T>& b) { return lesser(a, b); }, value);
}

template <typename T>
FOVEAL_INLINE T greatest_of_lanes(Vec<T> value) {
  return at::vec::vec_reduce_all<T>([](const Vec<T>& a, const Vec<T>& b) { return greater(a, b); }, value);
}

/// The even and the odd elements of two vectors.
template <typename T>
FOVEAL_INLINE std::pair<Vec<T>, Vec<T>> even_and_odd(Vec<T> a, Vec<T> b) {
#ifdef __aarch64__
  return neon::even_and_odd(a, b);
#else
  return at::vec::deinterleave2(a, b);
#endif
}

/// The reverse.
template <typename T>
FOVEAL_INLINE std::pair<Vec<T>, Vec<T>> in_turns(Vec<T> even, Vec<T> odd) {
#ifdef __aarch64__
  return neon::in_turns(even, odd);
#else
  return at::vec::interleave2(even, odd);
#endif
}

/// A square of numbers in registers, one vector for each row.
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
  const auto mix = [&](int a, int b) { std::tie(square[a], square[b]) = in_turns<T>(square[a], square[b]); };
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

/// Lane i is the sum of row i of a square. Each round halves the vectors, and adds neighbouring lanes.
template <typename T>
FOVEAL_INLINE Vec<T> sums_of_rows(const T* square) {
  Vec<T> rows[kLanes<T>];
  for (int i = 0; i < kLanes<T>; ++i) rows[i] = load<T>(square + i * kLanes<T>);
#ifdef CPU_CAPABILITY_AVX2  // where only the last round has to cross the halves of a vector, which is slow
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
      const auto [even, odd] = even_and_odd<T>(rows[2 * i], rows[2 * i + 1]);
      rows[i] = even + odd;
    }
  }
  return rows[0];
}

}  // namespace foveal::cpu::FOVEAL_ISA
