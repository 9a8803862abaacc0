// A vector made of short pieces from all over memory.
//
// Each piece is broadcast as it is loaded, and blends put them together. That beats the processor's gather instruction,
// whose speed also differs tenfold between processors.
#pragma once

#include <cstring>

#include "cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
/// So many bytes, repeated. A blend can only take in the load if its lanes are as wide as the piece.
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

/// `kCount` pieces, repeated.
template <int kBytes, int kCount>
FOVEAL_INLINE auto blend_pieces(const char* base, const int64_t* offsets) {
  using Bits = decltype(broadcast_piece<kBytes>(base));
  if constexpr (kCount == 1) {
    return broadcast_piece<kBytes>(base + offsets[0]);
  } else {
    constexpr int kHalf = kCount / 2, kLanesOfHalf = kHalf * kBytes / int{sizeof(typename Bits::value_type)};
    constexpr int64_t kAll = (int64_t{1} << Bits::size()) - 1;
    constexpr int64_t kSecondHalves = kAll / ((1 << kLanesOfHalf) + 1) << kLanesOfHalf;
    return Bits::template blend<kSecondHalves>(blend_pieces<kBytes, kHalf>(base, offsets),
                                               blend_pieces<kBytes, kHalf>(base, offsets + kHalf));
  }
}
#endif

/// Vector `index` of the sequence that has, for each offset in bytes, the `kLength` elements from there on.
template <typename T, int kLength, typename Stored>
FOVEAL_INLINE Vec<T> load_pieces(const char* base, const int64_t* offsets, int index) {
  if constexpr (kLength > kLanes<T>) {
    return load<T>(reinterpret_cast<const Stored*>(base + offsets[index * kLanes<T> / kLength]) +
                   index * kLanes<T> % kLength);
  } else {
    constexpr int kCount = kLanes<T> / kLength, kBytes = kLength * sizeof(Stored);
    offsets += index * kCount;
    alignas(64) Stored elements[2 * kLanes<T>];
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
    if constexpr (kBytes >= sizeof(float)) {
      const auto bits = blend_pieces<kBytes, kCount>(base, offsets);
      if constexpr (std::is_same_v<T, Stored>) return at::vec::cast<T>(bits);
      bits.store(elements);
      return load<T>(elements);
    }
#endif
    for (int i = 0; i < kCount; ++i) std::memcpy(elements + i * kLength, base + offsets[i], kBytes);
    return load<T>(elements);
  }
}

}  // namespace foveal::cpu::FOVEAL_ISA
