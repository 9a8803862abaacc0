// Builds a vector from short contiguous *pieces* at arbitrary offsets.
//
// This *software* gather loads each piece on its own, and merges them. gathers.h has the alternative.
#pragma once

#include <cstring>
#include <tuple>
#include <utility>

#include "core/cpu/words.h"

namespace foveal::cpu::FOVEAL_ISA {

#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
/// Loads kBytes and broadcasts them. The lane type matches the piece's width, so that the load can fold into a blend.
template <int kBytes>
FOVEAL_INLINE auto broadcast_piece(const char* from) {
  if constexpr (kBytes <= 8) {
    std::conditional_t<kBytes == 4, float, double> bits;
    std::memcpy(&bits, from, sizeof(bits));
    return Vec<decltype(bits)>(bits);
  } else {
    const auto* floats = reinterpret_cast<const float*>(from);
#ifdef CPU_CAPABILITY_AVX512
    return Vec<float>(kBytes == 16 ? _mm512_broadcast_f32x4(_mm_loadu_ps(floats))
                                   : _mm512_broadcast_f32x8(_mm256_loadu_ps(floats)));
#else
    return Vec<float>(kBytes == 16 ? _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from))
                                   : _mm256_loadu_ps(floats));
#endif
  }
}

/// Two pieces of eight bytes.
FOVEAL_INLINE __m128 load_halves(const char* low, const char* high) {
  return _mm_loadh_pi(_mm_castsi128_ps(_mm_loadu_si64(low)), reinterpret_cast<const __m64*>(high));
}

/// Loads `kCount` pieces, and repeats that sequence across the vector.
template <int kBytes, int kCount, typename Offset>
FOVEAL_INLINE auto blend_pieces(const char* base, const Offset* offsets, int second_half = kCount / 2) {
  using Bits = decltype(broadcast_piece<kBytes>(base));
  if constexpr (kCount == 1) {
    return broadcast_piece<kBytes>(base + offsets[0]);
#ifdef CPU_CAPABILITY_AVX2  // where a load into the upper half of a register needs no blend
  } else if constexpr (kBytes == 8 && kCount == 4) {
    const auto pair = [&](int first) {
      return _mm_castps_pd(load_halves(base + offsets[first], base + offsets[first + 1]));
    };
    return Bits(_mm256_set_m128d(pair(second_half), pair(0)));
  } else if constexpr (kBytes == 16 && kCount == 2) {
    const auto piece = [&](int index) { return _mm_loadu_ps(reinterpret_cast<const float*>(base + offsets[index])); };
    return Bits(_mm256_set_m128(piece(second_half), piece(0)));
#endif
  } else {
    constexpr int kHalf = kCount / 2, kLanesOfHalf = kHalf * kBytes / int{sizeof(typename Bits::value_type)};
    constexpr int64_t kAll = (int64_t{1} << Bits::size()) - 1;
    constexpr int64_t kSecondHalves = kAll / ((1 << kLanesOfHalf) + 1) << kLanesOfHalf;
    return Bits::template blend<kSecondHalves>(blend_pieces<kBytes, kHalf>(base, offsets),
                                               blend_pieces<kBytes, kHalf>(base, offsets + second_half));
  }
}
#endif

/// AVX2 shuffles are fast only within a 128-bit half. So where it can, gather_pieces() puts the first half of the
/// pieces into the low halves of its vectors, and the rest into the high halves.
template <typename T, int kLength>
inline constexpr bool kShufflesWithinHalves =
#ifdef CPU_CAPABILITY_AVX2
    kLength > 1 && 2 * kLength <= kLanes<T>;
#else
    false;
#endif

/// The index of the piece that gather_pieces() puts in slot `place` of its vectors.
template <typename T, int kLength>
constexpr int piece_at(int place) {
  if constexpr (kShufflesWithinHalves<T, kLength>) {
    constexpr int kPerHalf = kLanes<T> / kLength / 2;
    return place / (2 * kPerHalf) * kPerHalf + place / kPerHalf % 2 * (kLanes<T> / 2) + place % kPerHalf;
  } else {
    return place;
  }
}

/// Loads `kLength` adjacent elements at each of kLanes byte offsets. Together they fill `kLength` vectors; this returns
/// number `index`.
template <typename T, int kLength, typename Stored, typename Offset>
FOVEAL_INLINE Vec<T> gather_pieces(const char* base, const Offset* offsets, int index) {
  if constexpr (kLength > kLanes<T>) {
    return load<T>(reinterpret_cast<const Stored*>(base + offsets[index * kLanes<T> / kLength]) +
                   index * kLanes<T> % kLength);
  } else {
    constexpr int kCount = kLanes<T> / kLength, kBytes = kLength * sizeof(Stored);
    offsets += piece_at<T, kLength>(index * kCount);
    alignas(64) Stored elements[sizeof(Vec<T>) / sizeof(Stored)];
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
    if constexpr (kBytes >= sizeof(float)) {
      const auto bits = blend_pieces<kBytes, kCount>(base, offsets, piece_at<T, kLength>(kCount / 2));
      if constexpr (std::is_same_v<T, Stored>) return at::vec::cast<T>(bits);
      bits.store(elements);
      return load<T>(elements);
    }
#elif defined(__aarch64__)  // where one instruction loads a piece into its lane
    if constexpr (kCount > 1) {
      using Short = std::conditional_t<kBytes == 1, uint8_t, uint16_t>;
      using Piece = std::conditional_t<kBytes <= 2, Short, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;
      typename CompilerVector<Piece, kCount>::Type pieces = {};
      FOVEAL_UNROLL
      for (int i = 0; i < kCount; ++i) {
        Piece piece = 0;
        std::memcpy(&piece, base + offsets[i], kBytes);
        pieces[i] = piece;
      }
      std::memcpy(static_cast<void*>(elements), &pieces, sizeof(pieces));
      return load<T>(elements);
    }
#endif
    for (int i = 0; i < kCount; ++i)
      std::memcpy(elements + i * kLength, base + offsets[piece_at<T, kLength>(i)], kBytes);
    return load<T>(elements);
  }
}

/// Deinterleaves two vectors into even and odd elements. With kByHalves, it works within each 128-bit half.
template <typename T, bool kByHalves>
FOVEAL_INLINE std::pair<Vec<T>, Vec<T>> split_pieces(Vec<T> a, Vec<T> b) {
#ifdef CPU_CAPABILITY_AVX2
  if constexpr (kByHalves && sizeof(T) == 4) return {_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xDD)};
  if constexpr (kByHalves && sizeof(T) == 8) return {_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)};
#endif
  return unzip2<T>(a, b);
}

/// The inverse of split_pieces().
template <typename T, bool kByHalves>
FOVEAL_INLINE std::pair<Vec<T>, Vec<T>> join_pieces(Vec<T> even, Vec<T> odd) {
#ifdef CPU_CAPABILITY_AVX2
  if constexpr (kByHalves && sizeof(T) == 4) return {_mm256_unpacklo_ps(even, odd), _mm256_unpackhi_ps(even, odd)};
  if constexpr (kByHalves && sizeof(T) == 8) return {_mm256_unpacklo_pd(even, odd), _mm256_unpackhi_pd(even, odd)};
#endif
  return zip2<T>(even, odd);
}

/// Transposes the vectors of gather_pieces(), so that `v[k]` holds element k of every piece.
template <typename T, int kLength>
FOVEAL_INLINE void unzip(Vec<T> (&v)[kLength]) {
  const auto step = [&](int a, int b) {
    std::tie(v[a], v[b]) = split_pieces<T, kShufflesWithinHalves<T, kLength>>(v[a], v[b]);
  };
  if constexpr (kLength >= 2) step(0, 1);
  if constexpr (kLength == 4) step(2, 3), step(0, 2), step(1, 3);
}

template <typename T, int kLength>
FOVEAL_INLINE void zip(Vec<T> (&v)[kLength]) {
  const auto step = [&](int a, int b) {
    std::tie(v[a], v[b]) = join_pieces<T, kShufflesWithinHalves<T, kLength>>(v[a], v[b]);
  };
  if constexpr (kLength == 4) step(1, 3), step(0, 2), step(2, 3);
  if constexpr (kLength >= 2) step(0, 1);
}

}  // namespace foveal::cpu::FOVEAL_ISA
