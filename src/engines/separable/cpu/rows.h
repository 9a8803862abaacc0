// The pass across rows: a weighted sum of a few rows, and what becomes of it.
#pragma once

#include <vector>

#include "core/cpu/words.h"
#include "core/portable/memory.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Consecutive vectors of a row.
template <typename T, int kCount>
using Sums = Vec<T>[kCount];

/// Calls `sink(i, sums, count)` with the elements from i on, of which `count` exist. The last vector is moved back to
/// end with the row, so a sink may get an element twice. Of many rows, the later half is prefetched `ahead` elements
/// on.
template <int kTaps, typename T, typename Stored, typename Sink>
FOVEAL_INLINE void weigh_rows(const Stored* const* rows, const T* weights, int64_t taps, int64_t size, const Sink& sink,
                              int64_t ahead = 0) {
  // With few taps, the addresses and weights are in registers.
  const Stored* own_rows[std::max(kTaps, 1)];
  Vec<T> own_weights[std::max(kTaps, 1)];
  for (int k = 0; k < kTaps; ++k) own_rows[k] = rows[k], own_weights[k] = weights[k];
  const auto sum = [&]<int kCount>(int64_t i, int64_t count) __attribute__((always_inline)) {
    Sums<T, kCount> sums;
    const auto add = [&](const Stored* row, Vec<T> weight, bool is_first) __attribute__((always_inline)) {
      FOVEAL_UNROLL
      for (int v = 0; v < kCount; ++v) {
        const Vec<T> pixels = load<T>(row + i + v * kLanes<T>, count);
        sums[v] = is_first ? weight * pixels : fmadd(weight, pixels, sums[v]);
      }
    };
    FOVEAL_UNROLL
    for (int k = 0; k < kTaps; ++k) add(own_rows[k], own_weights[k], k == 0);
    for (int v = 0; v < kCount && kTaps == 0; ++v) sums[v] = Vec<T>(0);
    for (int64_t k = 0; k < taps && kTaps == 0; ++k) {
      constexpr int64_t kLine = tuning::kCacheLine / sizeof(Stored);
      for (int64_t j = 0; j < kCount * kLanes<T> && ahead != 0 && 2 * k >= taps; j += kLine)
        prefetch(rows[k], ahead + i + j);
      add(rows[k], weights[k], false);
    }
    sink(i, sums, count);
  };
  if (size < kLanes<T>) return sum.template operator()<1>(0, size);
  int64_t i = 0;
  for (; i + 4 * kLanes<T> <= size; i += 4 * kLanes<T>) sum.template operator()<4>(i, kLanes<T>);
  for (; i < size; i += kLanes<T>) sum.template operator()<1>(std::min(i, size - kLanes<T>), kLanes<T>);
}

template <typename T, typename Stored, typename Sink>
__attribute__((noinline)) FOVEAL_FLATTEN void weigh_rows(const Stored* const* rows, const T* weights, int64_t taps,
                                                         int64_t size, const Sink sink, int64_t ahead = 0) {
  if constexpr (kHasVectorRegisters && std::is_same_v<T, Stored>) {
    if (taps == 2) return weigh_rows<2>(rows, weights, taps, size, sink);
    if (taps == 3) return weigh_rows<3>(rows, weights, taps, size, sink);
    if (taps == 4) return weigh_rows<4>(rows, weights, taps, size, sink);
  }
  weigh_rows<0>(rows, weights, taps, size, sink, ahead);
}

/// Rounds and saturates integers.
template <typename T, typename Stored>
struct StoreSums {
  template <int kCount>
  FOVEAL_INLINE void operator()(int64_t i, const Sums<T, kCount>& sums, int64_t count) const {
#ifdef CPU_CAPABILITY_AVX2  // where four vectors share the instructions that narrow them
    if constexpr (kCount == 4 && sizeof(Stored) == 1 && sizeof(T) == 4) {
      const auto pair = [&](int v) {
        return _mm256_packs_epi32(_mm256_cvtps_epi32(sums[v]), _mm256_cvtps_epi32(sums[v + 1]));
      };
      const __m256i bytes =
          _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pair(0), pair(2)), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
      return _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), bytes);
    }
#endif
    FOVEAL_UNROLL
    for (int v = 0; v < kCount; ++v) store(to + i + v * kLanes<T>, sums[v], count);
  }

  Stored* to;
};

template <typename T>
struct StoreAbove {
  template <int kCount>
  FOVEAL_INLINE void operator()(int64_t i, const Sums<T, kCount>& sums, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) {
      Sums<T, kCount> flags;
      FOVEAL_UNROLL
      for (int v = 0; v < kCount; ++v) flags[v] = (sums[v] > Vec<T>(threshold)) & Vec<T>(1);
      StoreSums<T, uint8_t>{to}(i, flags, count);
    } else {
      for (int v = 0; v < kCount; ++v) {
        const uint32_t bits = movemask(sums[v] > Vec<T>(threshold));
        for (int lane = 0; lane < count; ++lane) to[i + v * kLanes<T> + lane] = bits >> lane & 1;
      }
    }
  }

  uint8_t* to;
  T threshold;
};

/// As torch.argmax: the first of the greatest wins, and NaN is the greatest. Both rows have room for a whole vector.
template <typename T>
struct KeepBest {
  template <int kCount>
  FOVEAL_INLINE void operator()(int64_t i, const Sums<T, kCount>& sums, int64_t /*count*/) const {
    Vec<T> stays[kCount];
    FOVEAL_UNROLL
    for (int v = 0; v < kCount; ++v) stays[v] = sums[v] <= load<T>(best + i + v * kLanes<T>);
    Vec<T> all_stay = stays[0];
    for (int v = 1; v < kCount; ++v) all_stay = all_stay & stays[v];
    if (all_true(all_stay)) return;  // which most channels do nearly everywhere
    FOVEAL_UNROLL
    for (int v = 0; v < kCount; ++v) {
      T *const own = best + i + v * kLanes<T>, *const index = indices + i + v * kLanes<T>;
      const Vec<T> earlier = load<T>(own), keeps = stays[v] | (earlier != load<T>(own));
      store(own, Vec<T>::blendv(sums[v], earlier, keeps));
      store(index, Vec<T>::blendv(Vec<T>(channel), load<T>(index), keeps));
    }
  }

  T *best, *indices;
  T channel;
};

}  // namespace foveal::cpu::FOVEAL_ISA
