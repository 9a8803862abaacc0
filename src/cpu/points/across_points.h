// Gather, scatter and contraction with vectors across points, for planes of any type and any strides.
//
// Under every padding, a point's taps along x lie in one *window* of consecutive pixels. One small copy moves a whole
// window, and shuffles sort out the taps. That beats the processor's gather instruction, and has no branch for borders.
#pragma once

#include "cpu/points/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
struct WindowBatch {
  static constexpr int kPoints = kLanes<T>;
  static constexpr int kMostRows = 16;

  /// Takes the windows of the first `count` points, on a map of `columns` pixels along x.
  template <int kRank, int kWidth>
  FOVEAL_INLINE void place(const geometry::Stencil<Vec<T>, kRank, kWidth>& stencil, int64_t count, int64_t columns,
                           const PixelStrides& strides) {
    const Vec<T> zero(0), one(1);
    const auto& x = stencil.axes[0].index;
    const int64_t last_start = std::max<int64_t>(columns - kWidth, 0);
    Vec<T> start(geometry::largest_not_above<T>(double(last_start)));
    for (int k = 0; k < kWidth; ++k) start = if_less(x[k], zero, start, lesser(start, x[k]));
    Vec<T> gaps = zero;
    for (int k = 0; k < kWidth; ++k) {
      const Vec<T> place = if_less(x[k], zero, Vec<T>(-1), x[k] - start);
      store(column_of_tap[k], place);
      gaps = gaps + (place - Vec<T>(k)).abs();
    }

    alignas(64) int64_t along_x[kPoints], along[2][kWidth][kPoints];
    to_offsets(start, strides.along[0], along_x);
    for (int axis = 1; axis < kRank; ++axis) {
      for (int k = 0; k < kWidth; ++k) {
        to_offsets(greater(stencil.axes[axis].index[k], zero), strides.along[axis], along[axis - 1][k]);
      }
    }
    const Vec<T> exists = if_less(Vec<T>::arange(T(0), T(1)), Vec<T>(T(count)), one, zero);
    rows = stencil.kTaps / kWidth;
    for (int row = 0; row < stencil.kTaps / kWidth; ++row) {
      const int64_t *y = along[0][row % kWidth], *z = along[kRank - 2][row / kWidth];
      FOVEAL_VECTORIZE
      for (int i = 0; i < kPoints; ++i) offset[row][i] = along_x[i] + y[i] + (kRank == 3 ? z[i] : 0);
      Vec<T> lowest = stencil.axes[1].index[row % kWidth];
      if constexpr (kRank == 3) lowest = lesser(lowest, stencil.axes[2].index[row / kWidth]);
      const Vec<T> has = if_less(lowest, zero, zero, exists);
      store(has_row[row], has);
      gaps = gaps + (one - has);
    }
    taps = stencil.kTaps;
    width = kWidth;
    is_regular = !any_greater(gaps, zero);
    store(blank, stencil.blank());
  }

  /// For a scatter: keeps the rows whose offsets lie in `owned`, counted from its start.
  void keep_within(Range owned) {
    for (int row = 0; row < rows; ++row) {
      FOVEAL_VECTORIZE
      for (int i = 0; i < kPoints; ++i) {
        const int64_t inside = offset[row][i] - owned.begin;
        const bool is_kept = uint64_t(inside) < uint64_t(owned.size());
        offset[row][i] = is_kept ? inside : 0;
        has_row[row][i] *= T(int32_t(is_kept));
      }
    }
    is_regular = false;
  }

  int taps, width, rows;
  bool is_regular;  // every point has every row, and tap k is column k of its window
  alignas(64) T blank[kPoints];
  alignas(64) T column_of_tap[4][kPoints];  // -1 where there is no pixel
  alignas(64) T has_row[kMostRows][kPoints];
  alignas(64) int64_t offset[kMostRows][kPoints];  // of a window that is on the map, even if the row is not
  alignas(64) T weight[TapBatch<T>::kMostTaps][kPoints];

 private:
  FOVEAL_INLINE static void to_offsets(Vec<T> index, int64_t stride, int64_t* offsets) {
    alignas(64) T pixel[kPoints];
    store(pixel, index);
    FOVEAL_VECTORIZE
    for (int i = 0; i < kPoints; ++i) offsets[i] = int32_t(pixel[i]) * stride;
  }
};

/// Samples are `[channel][sample_stride]`, and have room for whole vectors.
template <typename T>
struct AcrossPoints {
  using Batch = WindowBatch<T>;

  void gather(const Batch& batch, T* samples) const;
  /// The planes must be of type T.
  void scatter(const Batch& batch, const T* samples) const;
  /// Adds, for each tap, the sum over channels of pixel times sample.
  void contract(const Batch& batch, const T* samples, Vec<T>* products) const;

  void* planes;
  Element element;
  int64_t channels, channel_stride;
  int64_t columns, x_stride;
  int64_t sample_stride;
};

}  // namespace foveal::cpu::FOVEAL_ISA
