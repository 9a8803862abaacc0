// The offsets and weights of the taps of one vector of points. They are computed across lanes, and reused for all
// channels.
#pragma once

#include <bit>
#include <cstdint>

#include "core/cpu/simd.h"
#include "core/portable/tasks.h"
#include "geometry/interpolation.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A map's strides along x, y and z, in elements.
struct PixelStrides {
  int64_t along[3];
  int64_t span;  // an exclusive upper bound on the offsets
};

/// A bit for each point of a batch.
using PointMask = uint32_t;

template <typename Visit>
FOVEAL_INLINE void for_each_point(PointMask points, const Visit& visit) {
  for (; points != 0; points &= points - 1) visit(std::countr_zero(points));
}

template <typename T>
struct TapBatch {
  static constexpr int kPoints = kLanes<T>;
  static constexpr int kMaxTaps = 64;

  /// Computes the taps' offsets, and marks the first `count` points as active.
  template <int kRank, int kWidth>
  FOVEAL_INLINE void place(const geometry::Stencil<Vec<T>, kRank, kWidth>& stencil, int64_t count,
                           const PixelStrides& strides) {
    // Floating-point multiplication is faster than 64-bit integer multiplication, and is exact for the offsets of most
    // maps.
    strides.span <= (sizeof(T) == 4 ? 1 << 24 : 1 << 28) ? offsets_in_float(stencil, strides)
                                                         : offsets_in_int64(stencil, strides);
    Vec<T> lowest(0);
    for (const auto& axis : stencil.axes) lowest = lesser(lowest, lesser(axis.index[0], axis.index[kWidth - 1]));
    taps = stencil.kTaps;
    points = first_points(count);
    interior = PointMask(lowest.zero_mask()) & points;
    store(initial, stencil.initial());
  }

  template <int kRank, int kWidth>
  FOVEAL_INLINE void offsets_in_float(const geometry::Stencil<Vec<T>, kRank, kWidth>& stencil,
                                      const PixelStrides& strides) {
    const Vec<T> missing(-(1 << 29));  // stays negative in any sum
    Vec<T> along[kRank][kWidth];
    FOVEAL_UNROLL
    for (int i = 0; i < kRank * kWidth; ++i) {
      const int axis = i / kWidth;
      const Vec<T> index = stencil.axes[axis].index[i % kWidth];
      const Vec<T> step = index * Vec<T>(T(strides.along[axis]));
      along[axis][i % kWidth] = select_less(index, Vec<T>(0), missing, step);
    }
    FOVEAL_UNROLL
    for (int tap = 0; tap < stencil.kTaps; ++tap) {
      Vec<T> sum = along[0][stencil.step(tap, 0)];
      for (int axis = 1; axis < kRank; ++axis) sum = sum + along[axis][stencil.step(tap, axis)];
      store_integers(offset[tap], sum);
    }
  }

  template <int kRank, int kWidth>
  __attribute__((noinline)) void offsets_in_int64(const geometry::Stencil<Vec<T>, kRank, kWidth> stencil,
                                                  const PixelStrides& strides) {
    constexpr int64_t kMissing = INT64_MIN / 4;
    alignas(64) int64_t along[kRank][kWidth][kPoints];
    for (int axis = 0; axis < kRank; ++axis) {
      const auto& index = stencil.axes[axis].index;
      for (int k = 0; k < kWidth; ++k) {
        alignas(64) T pixel[kPoints];
        store(pixel, index[k]);
        const int64_t stride = strides.along[axis];
        FOVEAL_VECTORIZE
        for (int i = 0; i < kPoints; ++i) {
          const auto whole = int64_t(int32_t(pixel[i]));
          along[axis][k][i] = whole < 0 ? kMissing : whole * stride;
        }
      }
    }
    for (int tap = 0; tap < stencil.kTaps; ++tap) {
      const int64_t *x = along[0][stencil.step(tap, 0)], *y = along[1][stencil.step(tap, 1)];
      const int64_t* z = along[kRank - 1][stencil.step(tap, kRank - 1)];
      FOVEAL_VECTORIZE
      for (int i = 0; i < kPoints; ++i) offset[tap][i] = x[i] + y[i] + (kRank == 3 ? z[i] : 0);
    }
  }

  template <int kTaps>
  FOVEAL_INLINE void set_weights(const Vec<T> (&weights)[kTaps]) {
    for (int tap = 0; tap < kTaps; ++tap) store(weight[tap], weights[tap]);
  }

  /// Clips a scatter to `owned`. Drops the taps outside it and the points left with none, and makes the offsets
  /// relative to its start.
  void keep_within(Range owned) {
    alignas(64) T counts[kPoints] = {};
    for (int tap = 0; tap < taps; ++tap) {
      FOVEAL_VECTORIZE
      for (int i = 0; i < kPoints; ++i) {
        const int64_t inside = offset[tap][i] - owned.begin;
        const bool is_kept = uint64_t(inside) < uint64_t(owned.size());
        offset[tap][i] = is_kept ? inside : -1;
        counts[i] += T(int32_t(is_kept));
      }
    }
    points &= ~PointMask(load<T>(counts).zero_mask());
    interior &= PointMask((load<T>(counts) - Vec<T>(T(taps))).zero_mask());
  }

  static constexpr PointMask kAll = (PointMask{1} << kPoints) - 1;
  static PointMask first_points(int64_t count) { return count >= kPoints ? kAll : (PointMask{1} << count) - 1; }

  int taps;
  PointMask points;    // the active lanes
  PointMask interior;  // the interior lanes, whose taps are all in bounds
  alignas(64) T initial[kPoints];
  alignas(64) T weight[kMaxTaps][kPoints];
  alignas(64) int64_t offset[kMaxTaps][kPoints];  // negative if out of bounds
};

/// Adds to `initial` each tap's weight times its dot product from a contraction.
template <typename T, int kTaps>
FOVEAL_INLINE Vec<T> weighted_sum(const Vec<T> (&weights)[kTaps], const Vec<T>* products, Vec<T> initial) {
  for (int tap = 0; tap < kTaps; ++tap) initial = fmadd(weights[tap], products[tap], initial);
  return initial;
}

}  // namespace foveal::cpu::FOVEAL_ISA
