// Moves whole and partial vectors between registers and memory of any element type.
#pragma once

#include <ATen/cpu/vec/functional.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "core/cpu/neon.h"
#include "core/cpu/vec.h"
#include "core/view.h"
#include "geometry/portable.h"

namespace foveal::cpu::FOVEAL_ISA {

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

/// Rounds and saturates as stored_as() does.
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

/// Converts a vector's worth of an integer picture to float32.
template <typename Stored>
FOVEAL_INLINE Vec<float> load_levels(const Stored* from) {
  if constexpr (sizeof(Stored) == 1) {
    return load_bytes(from);
  } else {
    alignas(64) float values[kLanes<float>];
    FOVEAL_VECTORIZE
    for (int i = 0; i < kLanes<float>; ++i) values[i] = from[i];
    return Vec<float>::loadu(values);
  }
}

template <typename Stored>
FOVEAL_INLINE void store_levels(Stored* to, Vec<float> value) {
  if constexpr (sizeof(Stored) == 1) {
    store_bytes(to, value);
  } else {
    using Limits = std::numeric_limits<Stored>;
    const Vec<float> clamped = greater(lesser(value, Vec<float>(Limits::max())), Vec<float>(Limits::lowest()));
    alignas(64) float whole[kLanes<float>];
    round_to_even(clamped & (value >= Vec<float>(-INFINITY))).store(whole);
    FOVEAL_VECTORIZE
    for (int i = 0; i < kLanes<float>; ++i) to[i] = Stored(int32_t(whole[i]));
  }
}

template <typename T, typename Stored>
FOVEAL_INLINE Vec<T> load(const Stored* from) {
  if constexpr (std::is_same_v<T, Stored>) {
    return Vec<T>::loadu(from);
  } else if constexpr (std::is_integral_v<Stored>) {
    return load_levels(from);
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

/// Loads the first `count` lanes, and zeroes the rest.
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
  if constexpr (std::is_same_v<Stored, float>) return neon::load_partial(from, count);
#endif
  if constexpr (std::is_same_v<T, Stored>) {
    return Vec<T>::loadu(from, count);
  } else if constexpr (std::is_integral_v<Stored>) {
    Stored levels[kLanes<T>] = {};
    std::memcpy(levels, from, std::max<int64_t>(count, 0) * sizeof(Stored));
    return load_levels(levels);
  } else {
    return std::get<0>(at::vec::convert_to_float<Stored>(Vec<Stored>::loadu(from, int(count))));
  }
}

/// Loads `count` elements with a stride, and zeroes the other lanes.
template <typename T>
FOVEAL_INLINE Vec<T> load_strided(const T* from, int64_t stride, int64_t count) {
  if (stride == 1) return load<T>(from, count);
  alignas(64) T values[kLanes<T>];
  for (int i = 0; i < kLanes<T>; ++i) values[i] = i < count ? from[i * stride] : T(0);
  return load<T>(values);
}

/// Stores the first `count` lanes. AVX2's masked store takes dozens of cycles on AMD before Zen 4, so AVX2 uses stores
/// of 16, 8 and 4 bytes.
template <typename T>
FOVEAL_INLINE void store_partial(T* to, Vec<T> value, int64_t count) {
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
  if constexpr (std::is_same_v<T, float>) return neon::store_partial(to, value, count);
#endif
  value.store(to, int(count));
#endif
}

/// Stores the first `count` lanes.
template <typename T, typename Stored>
FOVEAL_INLINE void store(Stored* to, Vec<T> value, int64_t count = kLanes<T>) {
#ifdef CPU_CAPABILITY_AVX512
  if constexpr (std::is_same_v<Stored, float>) {
    if (__builtin_constant_p(count) && count == 8) return _mm256_storeu_ps(to, _mm512_castps512_ps256(value));
    if (__builtin_constant_p(count) && count == 4) return _mm_storeu_ps(to, _mm512_castps512_ps128(value));
  }
#endif
  if constexpr (std::is_same_v<T, Stored>) {
    count >= kLanes<T> ? value.store(to) : store_partial(to, value, count);
  } else if constexpr (std::is_integral_v<Stored>) {
    Stored levels[kLanes<T>];
    store_levels(count >= kLanes<T> ? to : levels, value);
    if (count < kLanes<T>) std::memcpy(to, levels, std::max<int64_t>(count, 0) * sizeof(Stored));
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

}  // namespace foveal::cpu::FOVEAL_ISA
