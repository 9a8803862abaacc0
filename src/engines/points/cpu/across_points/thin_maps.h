// A *thin* map is channels-last with too few channels to vectorise across. A window's row is then contiguous with all
// its channels, so it takes no more loads than planes would.
#pragma once

#include <utility>

#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

inline constexpr int kThinChannels = 3;

/// A bilinear window's row has one *pair* of elements per channel. In planes, each holds one channel's two columns. In
/// a thin map they lie one after the other, and mix the channels.
template <int kChannels, bool kIsThin>
struct RowPairs {
  static constexpr int channel(int pair, int slot) { return kIsThin ? (2 * pair + slot) % kChannels : pair; }
  static constexpr int column(int pair, int slot) { return kIsThin ? (2 * pair + slot) / kChannels : slot; }

  /// Turns a thin map's pairs into those that planes would give. `pairs` is [pair][row].
  template <int kRows>
  FOVEAL_INLINE static void sort_by_channel(Vec<float> (&pairs)[kChannels * kRows]) {
    FOVEAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Lanes mixed[kChannels];
      for (int pair = 0; pair < kChannels; ++pair) mixed[pair] = bit_cast<Lanes>(pairs[pair * kRows + row]);
      constexpr auto kAll = std::make_integer_sequence<int, kLanes<float>>();
      pairs[row] = pair_of<0>(mixed, kAll);
      pairs[kRows + row] = pair_of<1>(mixed, kAll);
      if constexpr (kChannels == 3) pairs[2 * kRows + row] = pair_of<2>(mixed, kAll);
    }
  }

 private:
  using Lanes = typename CompilerVector<float, kLanes<float>>::Type;

  template <int kChannel, int... kLane>
  FOVEAL_INLINE static Vec<float> pair_of(const Lanes (&mixed)[kChannels], std::integer_sequence<int, kLane...>) {
    constexpr int kLeft = kChannel, kRight = kChannel + kChannels;  // their places in the row
    constexpr auto source = [](int lane) {
      return lane % 2 == 0 ? lane + kLeft % 2 : kLanes<float> + lane - 1 + kRight % 2;
    };
#if defined(__clang__)
    return bit_cast<Vec<float>>(__builtin_shufflevector(mixed[kLeft / 2], mixed[kRight / 2], source(kLane)...));
#else
    return bit_cast<Vec<float>>(__builtin_shuffle(mixed[kLeft / 2], mixed[kRight / 2], Words<float>{source(kLane)...}));
#endif
  }
};

}  // namespace foveal::cpu::FOVEAL_ISA
