#pragma once

#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A staging buffer for a scatter. It holds a batch's terms for a few channels, transposed from one lane per point to
/// rows of windows.
template <typename T, int kRows, int kWidth>
struct WindowTerms {
  static constexpr int kChannels = 4;

  /// Strides count bytes. `to_column` is null for dense rows.
  __attribute__((noinline)) void add(char* planes, int64_t channels, int64_t stride, const int64_t* to_column) const {
    if (to_column == nullptr)
      return for_each(planes, channels, stride, [](char* pixels, const T* terms) { add_row(pixels, terms); });
    for_each(planes, channels, stride, [&](char* pixels, const T* terms) {
      for (int k = 0; k < kWidth; ++k) *reinterpret_cast<T*>(pixels + to_column[k]) += terms[k];
    });
  }

  alignas(64) int64_t offsets[kRows][kLanes<T>];
  alignas(64) T values[kChannels][kRows][kLanes<T> * kWidth];  // in the order of zip()

 private:
  static constexpr int kPasses = kWidth == 1 ? 1 : std::min(4, kLanes<T>), kAtOnce = kLanes<T> / kPasses;

  FOVEAL_INLINE static void add_row(char* pixels, const T* terms) {
    // NOLINTNEXTLINE(modernize-use-using): GCC drops these attributes from an alias
    typedef T Row __attribute__((vector_size(kWidth * sizeof(T)), aligned(sizeof(T)), may_alias));
    *reinterpret_cast<Row*>(pixels) += *reinterpret_cast<const Row*>(terms);
  }

  /// A load that partly overlaps a recent store stalls store forwarding, so adjacent points go in different passes.
  template <typename Add>
  FOVEAL_INLINE void for_each(char* planes, int64_t channels, int64_t stride, const Add& add) const {
    _Pragma("GCC unroll 4") for (int pass = 0; pass < kPasses; ++pass) {
      _Pragma("GCC unroll 4") for (int row = 0; row < kRows; ++row) {
        int64_t at[kAtOnce];
        FOVEAL_UNROLL
        for (int i = 0; i < kAtOnce; ++i) at[i] = offsets[row][piece_at<T, kWidth>(i * kPasses + pass)];
        for (int channel = 0; channel < kChannels && channel < channels; ++channel) {
          char* plane = planes + channel * stride;
          asm("" : "+r"(plane));  // as in load_cells()
          FOVEAL_UNROLL
          for (int i = 0; i < kAtOnce; ++i) add(plane + at[i], &values[channel][row][(i * kPasses + pass) * kWidth]);
        }
      }
    }
  }
};

}  // namespace foveal::cpu::FOVEAL_ISA
