// Under circular padding, a stencil may lie across the *seam* where a map's last pixel meets its first. Its taps then
// fit in no window, and each needs its own offset.
#pragma once

#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The taps of one vector of points.
template <typename T, int kRank, int kWidth>
class SeamTaps {
 public:
  using Stencil = geometry::Stencil<Vec<T>, kRank, kWidth>;
  using Layout = WindowLayout<T, kRank, kWidth>;

  /// If a point lies across a seam, takes the taps' pixels and returns true. The stencil then numbers its taps from 0,
  /// so that a window around it has one cell for each.
  __attribute__((noinline)) FOVEAL_FLATTEN bool take(Stencil& stencil) {
    bool is_in_order = true;
    for (const auto& axis : stencil.axes)
      is_in_order = is_in_order && all_true(axis.index[kWidth - 1] - axis.index[0] == Vec<T>(kWidth - 1));
    if (is_in_order) return false;
    for (int i = 0; i < kRank * kWidth; ++i) {
      Vec<T>& index = stencil.axes[i / kWidth].index[i % kWidth];
      store_integers(pixels_[i / kWidth][i % kWidth], greater(index, Vec<T>(0)));
      index = select_less(index, Vec<T>(0), index, Vec<T>(T(i % kWidth)));
    }
    return true;
  }

  /// A tap's byte offset for each point.
  void find_offsets(const Layout& layout, int tap, int64_t (&offsets)[kLanes<T>]) const {
    std::fill_n(offsets, kLanes<T>, 0);
    for (int axis = 0; axis < kRank; ++axis) {
      const int32_t* pixels = pixels_[axis][Stencil::step(tap, axis)];
      for (int i = 0; i < kLanes<T>; ++i) offsets[i] += pixels[i] * layout.strides[axis];
    }
  }

 private:
  int32_t pixels_[kRank][kWidth][kLanes<T>];
};

}  // namespace foveal::cpu::FOVEAL_ISA
