// Works on the bytes and the 16-bit halves of a vector of 32-bit words.
#pragma once

#include <array>

#include "core/cpu/pieces.h"

namespace foveal::cpu::FOVEAL_ISA {

using PackedWords = CompilerVector<uint32_t, kLanes<float>>::Type;
using Halves = CompilerVector<uint16_t, 2 * kLanes<float>>::Type;

/// Each byte of `indices` picks one of the 16 bytes of `table` that lie in the same 128 bits, or is -1 and gives 0.
template <typename Vector>
FOVEAL_INLINE Vector look_up_bytes(Vector table, Vector indices) {
#if defined(CPU_CAPABILITY_AVX512)
  return bit_cast<Vector>(_mm512_shuffle_epi8(bit_cast<__m512i>(table), bit_cast<__m512i>(indices)));
#elif defined(CPU_CAPABILITY_AVX2)
  return bit_cast<Vector>(_mm256_shuffle_epi8(bit_cast<__m256i>(table), bit_cast<__m256i>(indices)));
#elif defined(__aarch64__)
  return bit_cast<Vector>(vqtbl1q_u8(bit_cast<uint8x16_t>(table), bit_cast<uint8x16_t>(indices)));
#else
  using Bytes = std::array<int8_t, sizeof(Vector)>;
  const auto bytes = bit_cast<Bytes>(table);
  auto result = bit_cast<Bytes>(indices);
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = result[i] < 0 ? int8_t{0} : bytes[i / 16 * 16 + result[i] % 16];
  return bit_cast<Vector>(result);
#endif
}

/// A vector of the 16 bytes at each of the offsets.
template <typename Vector>
FOVEAL_INLINE Vector load_sixteens(const char* base, const int32_t* offsets) {
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
  return bit_cast<Vector>(blend_pieces<16, sizeof(Vector) / 16>(base, offsets));
#else
  char bytes[sizeof(Vector)];
  for (size_t i = 0; i < sizeof(Vector) / 16; ++i) std::memcpy(bytes + 16 * i, base + offsets[i], 16);
  return bit_cast<Vector>(bytes);
#endif
}

/// Where each byte of eight comes from. -1 gives 0.
using ByteOrder = std::array<int8_t, 8>;

/// Rearranges each eight bytes in the same way.
template <ByteOrder kOrder>
FOVEAL_INLINE PackedWords shuffle_bytes(PackedWords words) {
  static constexpr auto kIndices = [] {
    std::array<int8_t, sizeof(words)> indices{};
    for (size_t i = 0; i < indices.size(); ++i) indices[i] = int8_t(kOrder[i % 8] < 0 ? -1 : kOrder[i % 8] + (i & 8));
    return indices;
  }();
  return look_up_bytes(words, bit_cast<PackedWords>(kIndices));
}

/// The low halves of both arguments, side by side in each word.
FOVEAL_INLINE PackedWords pair_of(PackedWords low, PackedWords high) {
#ifdef CPU_CAPABILITY_AVX2
  return bit_cast<PackedWords>(_mm256_blend_epi16(bit_cast<__m256i>(low), bit_cast<__m256i>(high << 16), 0xAA));
#else
  return (low & 0xFFFF) | high << 16;
#endif
}

/// The dot product of each word's two signed halves with those of the other argument.
FOVEAL_INLINE Words<float> dot_pairs(PackedWords a, PackedWords b) {
#if defined(CPU_CAPABILITY_AVX512)
  return bit_cast<Words<float>>(_mm512_madd_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
#elif defined(CPU_CAPABILITY_AVX2)
  return bit_cast<Words<float>>(_mm256_madd_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
#elif defined(__aarch64__)
  const auto first = bit_cast<int16x8_t>(a), second = bit_cast<int16x8_t>(b);
  return vpaddq_s32(vmull_s16(vget_low_s16(first), vget_low_s16(second)), vmull_high_s16(first, second));
#else
  return (Words<float>(a << 16) >> 16) * (Words<float>(b << 16) >> 16) +
         (Words<float>(a) >> 16) * (Words<float>(b) >> 16);
#endif
}

/// Adding this to a number below 2^22 in magnitude rounds it to even, and leaves that integer in the low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

/// Stores the low kBytes of each word, densely.
template <int kBytes>
FOVEAL_INLINE void store_low_bytes(const uint32_t* __restrict words, int64_t count, uint8_t* __restrict to) {
  if constexpr (kBytes == 3) {
    int64_t i = 0;
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
    const auto four_from = [&](int64_t first) {
      const __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
      return _mm_shuffle_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(words + first)), order);
    };
    // Each store's spare bytes are overwritten by the next.
    for (; i + 6 <= count; i += 4) _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 3 * i), four_from(i));
    if (i + 4 <= count) {
      const __m128i last = four_from(i);
      std::memcpy(to + 3 * i, &last, 12);
      i += 4;
    }
#elif defined(__aarch64__)
    for (; i + 16 <= count; i += 16) {
      const uint8x16x4_t channels = vld4q_u8(reinterpret_cast<const uint8_t*>(words + i));
      vst3q_u8(to + 3 * i, uint8x16x3_t{{channels.val[0], channels.val[1], channels.val[2]}});
    }
#endif
    for (; i < count; ++i) std::memcpy(to + 3 * i, words + i, 3);
  } else {
    using Cell = std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 2, uint16_t, uint32_t>>;
    for (int64_t i = 0; i < count; ++i) {
      const auto cell = Cell(words[i]);
      std::memcpy(to + i * kBytes, &cell, kBytes);
    }
  }
}

}  // namespace foveal::cpu::FOVEAL_ISA
