// The *hardware* gather, and the choice between it and the software gather of pieces.h. Both give the same bits.
#pragma once

#include "core/cpu/pieces.h"
#include "core/portable/tuning.h"
#include "core/routes.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Whether hardware_gather() exists for pieces of this length.
template <typename T, int kLength>
inline constexpr bool kHasHardwareGather =
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
    std::is_same_v<T, float> && kLength <= 2;
#else
    false;
#endif

#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
/// A gather merges into its register, and so waits for that register's last value. Merging into zeros breaks this
/// dependency, but GCC drops the zeros if it can see that the mask is full.
template <typename Mask>
FOVEAL_INLINE Mask every_lane() {
#ifdef CPU_CAPABILITY_AVX512
  auto ones = Mask(-1);
  asm("" : "+k"(ones));
#else
  auto ones = bit_cast<Mask>(_mm256_set1_epi32(-1));
  asm("" : "+x"(ones));
#endif
  return ones;
}
#endif

/// One 32-bit word at each of kLanes byte offsets.
FOVEAL_INLINE Vec<float> gather_words([[maybe_unused]] const char* base, [[maybe_unused]] Words<float> offsets) {
#if defined(CPU_CAPABILITY_AVX512)
  return _mm512_mask_i32gather_ps(__m512{}, every_lane<__mmask16>(), bit_cast<__m512i>(offsets), base, 1);
#elif defined(CPU_CAPABILITY_AVX2)
  return _mm256_mask_i32gather_ps(__m256{}, reinterpret_cast<const float*>(base), bit_cast<__m256i>(offsets),
                                  every_lane<__m256>(), 1);
#else
  __builtin_trap();
#endif
}

/// gather_pieces() for float32. One 64-bit element fetches both pixels of a pair.
template <int kLength>
FOVEAL_INLINE Vec<float> hardware_gather(const char* base, const int32_t* offsets, [[maybe_unused]] int index) {
  Words<float> all;
  std::memcpy(&all, offsets, sizeof(all));
#if defined(CPU_CAPABILITY_AVX512)
  if constexpr (kLength == 2) {
    const __m256i half = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(offsets) + index);
    return _mm512_castpd_ps(_mm512_mask_i32gather_pd(__m512d{}, every_lane<__mmask8>(), half, base, 1));
  }
#elif defined(CPU_CAPABILITY_AVX2)
  if constexpr (kLength == 2) {
    const __m256i ordered = _mm256_permute4x64_epi64(bit_cast<__m256i>(all), 0xD8);  // as piece_at() has them
    const __m128i half = index == 0 ? _mm256_castsi256_si128(ordered) : _mm256_extracti128_si256(ordered, 1);
    return _mm256_castpd_ps(
        _mm256_mask_i32gather_pd(__m256d{}, reinterpret_cast<const double*>(base), half, every_lane<__m256d>(), 1));
  }
#endif
  return gather_words(base, all);
}

/// Either kind of gather, at the same offsets from several bases, for elements that need no conversion.
template <bool kInHardware, int kLength, typename T, int kBases>
FOVEAL_INLINE void gather_from_each(const char* const (&bases)[kBases], const int32_t* offsets, int index,
                                    Vec<T> (&pieces)[kBases]) {
#ifdef CPU_CAPABILITY_AVX512  // where the offsets of a vector would not fit the registers all at once
  if constexpr (constexpr int kBytes = kLength * sizeof(T); !kInHardware && kBytes <= 8 && kBases > 1) {
    // Sixteen pieces are merged in fours, so that the masks fit their registers too.
    using Bits = decltype(broadcast_piece<kBytes>(bases[0]));
    constexpr int kCount = Bits::size();
    Bits four[kBases], merged[kBases];
    const auto merge = [](Bits& to, Bits from, int lanes, bool is_first) {
      using Lanes = typename CompilerVector<typename Bits::value_type, kCount>::Type;
      auto bits = bit_cast<Lanes>(from);
      if constexpr (kBytes == 4) {
        if (!is_first) bits = _mm512_mask_mov_ps(to, __mmask16(lanes), from);
      } else {
        if (!is_first) bits = _mm512_mask_mov_pd(to, __mmask8(lanes), from);
      }
      asm volatile("" : "+v"(bits));  // or GCC finishes one base at a time, and spills the offsets
      to = bit_cast<Bits>(bits);
    };
    FOVEAL_UNROLL
    for (int lane = 0; lane < kCount; ++lane) {
      const int64_t offset = offsets[kCount * index + lane];
      FOVEAL_UNROLL
      for (int i = 0; i < kBases; ++i) {
        const Bits piece = broadcast_piece<kBytes>(bases[i] + offset);
        if (kCount == 8) {
          merge(merged[i], piece, 1 << lane, lane == 0);
          continue;
        }
        merge(four[i], piece, 0x1111 << lane % 4, lane % 4 == 0);
        if (lane % 4 == 3) merge(merged[i], four[i], 0xF << (lane - 3), lane == 3);
      }
    }
    FOVEAL_UNROLL
    for (int i = 0; i < kBases; ++i) pieces[i] = at::vec::cast<T>(merged[i]);
    return;
  }
#endif
  FOVEAL_UNROLL
  for (int i = 0; i < kBases; ++i) {
    if constexpr (kInHardware) {
      pieces[i] = hardware_gather<kLength>(bases[i], offsets, index);
    } else {
      pieces[i] = gather_pieces<T, kLength, T>(bases[i], offsets, index);
    }
  }
}

/// A microsecond or so of gathers from L1, as the kernels issue them.
template <bool kInHardware, int kLength>
__attribute__((noinline)) FOVEAL_FLATTEN void rehearse_gathers() {
  constexpr int64_t kRowBytes = 320;
  static constexpr char kPixels[7 * kRowBytes] = {};
  int32_t offsets[kLanes<float>];
  for (int i = 0; i < kLanes<float>; ++i) offsets[i] = 4 * i;
  const char* rows[6];
  for (int i = 0; i < 6; ++i) rows[i] = kPixels + i * kRowBytes;
  for (int turn = 0; turn < 64; ++turn) {
    asm volatile("" : : "r"(offsets), "r"(rows) : "memory");  // so that nothing is folded or hoisted
    Vec<float> pieces[6];
    gather_from_each<kInHardware, kLength>(rows, offsets, 0, pieces);
    FOVEAL_UNROLL
    for (const Vec<float> piece : pieces) asm volatile("" : : "x"(bit_cast<Words<float>>(piece)));
  }
}

/// Calls `visit.operator()<count>(first)` for up to three planes at a time, which can share the loads of their offsets.
/// Four are cut into two and two.
template <typename Visit>
FOVEAL_INLINE void for_each_few_planes(int64_t planes, const Visit& visit) {
  int64_t first = 0;
  for (; planes - first == 3 || planes - first > 4; first += 3) visit.template operator()<3>(first);
  for (; planes - first > 1; first += 2) visit.template operator()<2>(first);
  if (first < planes) visit.template operator()<1>(first);
}

/// Whether to gather pieces of kLength elements in hardware. A test can choose either route.
template <typename T, int kLength>
bool uses_hardware_gather() {
  if constexpr (kHasHardwareGather<T, kLength>) {
    static const bool is_faster = tuning::is_faster(rehearse_gathers<true, kLength>, rehearse_gathers<false, kLength>);
    return takes_route(Route::kHardwareGather, is_faster);
  } else {
    return false;
  }
}

}  // namespace foveal::cpu::FOVEAL_ISA
