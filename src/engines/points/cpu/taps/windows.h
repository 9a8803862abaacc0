// In every padding mode, a point's taps fit in one *window*: a square or cube of adjacent pixels, all in bounds.
//
// So a point needs one offset, and one load fetches a whole row of its window. At a border, the weights are moved to
// the window's cells, and the cells that are not taps are masked. Borders therefore use the same loads as the interior.
#pragma once

#include <array>
#include <tuple>

#include "core/cpu/pieces.h"
#include "engines/points/cpu/sources/lookahead.h"
#include "engines/points/cpu/taps/tap_batch.h"
#include "engines/points/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Locates a vector of coordinates along one axis. Skips the reflection if no lane needs it.
template <int kRank, int kWidth, typename T>
FOVEAL_INLINE geometry::Location<Vec<T>> interior_location(const Interpolation& options, Vec<T> coordinate,
                                                           Vec<T> extent) {
  geometry::MapAxis<Vec<T>> map = options.axis<kWidth>(extent);
  map.is_within = map.padding == geometry::Padding::kReflection && all_true(map.excess(coordinate) < Vec<T>(0));
  return geometry::AxisStencil<Vec<T>, kWidth>::template locate<kRank == 2>(coordinate, map);
}

/// The stencil at that location, without bounds checks. It is valid only for interior points, whose taps are all in
/// bounds.
template <int kRank, int kWidth, typename T>
FOVEAL_INLINE geometry::AxisStencil<Vec<T>, kWidth> interior_stencil(const Interpolation& options, Vec<T> coordinate,
                                                                     Vec<T> extent) {
  return geometry::AxisStencil<Vec<T>, kWidth>::unbounded(
      interior_location<kRank, kWidth>(options, coordinate, extent));
}

/// Calls `body(options)`. The usual options are passed as constants, which takes their branches out of its loops.
template <int kWidth, typename Body>
FOVEAL_INLINE auto with_constant_options(const Interpolation options, const Body& body) {
  using geometry::Padding, geometry::Units;
  if (options.padding != Padding::kZeros || (kWidth == 4 && options.margin > 0)) return body(options);
  if (options.units == Units::kEdges) return body(Interpolation{kWidth, Padding::kZeros, Units::kEdges});
  if (options.units == Units::kCentres) return body(Interpolation{kWidth, Padding::kZeros, Units::kCentres});
  return body(Interpolation{kWidth, Padding::kZeros, Units::kPixels});
}

/// A stencil along one axis, whose weights are those of its window's cells.
template <typename T, int kWidth>
struct WindowAxis {
  /// Returns the window's first pixel. Sets `has[cell]` to the mask of the lanes in which that cell is a tap.
  FOVEAL_INLINE Vec<T> place(const geometry::AxisStencil<Vec<T>, kWidth>& taps, T last_start, Vec<T> (&has)[kWidth]) {
    Vec<T> start = greater(taps.index[0], Vec<T>(0));
    for (int k = 1; k < kWidth && kWidth == 4; ++k) {  // reflected taps may run backwards
      start = select_less(taps.index[k], Vec<T>(0), start, lesser(start, taps.index[k]));
    }
    // On a very long axis, float32 may round the outer taps too far away. Their weights are zero there.
    if constexpr (kWidth == 4) start = select_less(taps.index[1] - start, Vec<T>(kWidth), start, taps.index[1]);
    if (kWidth > 1) start = lesser(start, Vec<T>(last_start));
    for (int cell = 0; cell < kWidth; ++cell) {
      has[cell] = taps.index[0] - start == Vec<T>(T(cell));
      for (int k = 1; k < kWidth; ++k) has[cell] = has[cell] | (taps.index[k] - start == Vec<T>(T(cell)));
    }
    fraction = taps.fraction;
    derivative = taps.derivative;
    is_spline = taps.is_spline;
    shift_weights(taps.index[0] - start);
    for (int k = 0; k < kWidth && kWidth == 4; ++k) cell_of_tap[k] = taps.index[k] - start;
    return start;
  }

  /// The same for adjacent taps from `first_tap` on, at any distance from the map. `fraction` and `derivative` are
  /// theirs.
  FOVEAL_INLINE Vec<T> move_inside(Vec<T> first_tap, Vec<T> last_start, Vec<T> (&has)[kWidth])
    requires(kWidth <= 2)
  {
    const Vec<T> start = lesser(greater(first_tap, Vec<T>(0)), last_start), shift = first_tap - start;
    for (int cell = 0; cell < kWidth; ++cell)
      has[cell] = (shift > Vec<T>(T(cell - kWidth))) & (shift <= Vec<T>(T(cell)));
    shift_weights(shift);
    return start;
  }

  /// If the first of two taps is not in cell 0, their weights swap cells.
  FOVEAL_INLINE void shift_weights(Vec<T> cell_of_first_tap) {
    if constexpr (kWidth == 2) {
      const Vec<T> shift = cell_of_first_tap.abs();
      fraction = select_less(Vec<T>(0), shift, Vec<T>(1) - fraction, fraction);
      derivative = select_less(Vec<T>(0), shift, -derivative, derivative);
    }
  }

  /// The weight of a masked cell is unspecified.
  FOVEAL_INLINE void weights(int order, Vec<T>* out) const {
    const geometry::AxisStencil<Vec<T>, kWidth> taps{{}, fraction, derivative, is_spline};
    if constexpr (kWidth < 4) {
      taps.weights(order, out);
    } else {
      Vec<T> own[kWidth];
      taps.weights(order, own);
      for (int cell = 0; cell < kWidth; ++cell) {
        out[cell] = own[0] & (cell_of_tap[0] == Vec<T>(T(cell)));
        for (int k = 1; k < kWidth; ++k) out[cell] = out[cell] + (own[k] & (cell_of_tap[k] == Vec<T>(T(cell))));
      }
    }
  }

  Vec<T> fraction, derivative;
  std::array<Vec<T>, kWidth == 4 ? 4 : 0> cell_of_tap;
  [[no_unique_address]] decltype(geometry::AxisStencil<Vec<T>, kWidth>::is_spline) is_spline = false;
};

/// The byte offsets of windows in a planar map. A window's *row* runs along x, and its *corner* is its first pixel.
template <typename T, int kRank, int kWidth>
struct WindowLayout {
  static constexpr int kRows = kRank == 2 ? kWidth : kWidth * kWidth;

  /// On an axis that is shorter than a window, the spare cells repeat the last pixel.
  WindowLayout(const PointsJob& job, const PixelStrides& pixel_strides, Element element)
      : has_dense_rows(kWidth == 1 || (pixel_strides.along[0] == 1 && job.extent(0) >= kWidth)) {
    const auto to_cell = [&](int axis, int64_t cell) { return std::min(cell, job.extent(axis) - 1) * strides[axis]; };
    int64_t span = 0;
    for (int axis = 0; axis < kRank; ++axis) {
      strides[axis] = pixel_strides.along[axis] * bytes_of(element);
      real_strides[axis] = T(strides[axis]);
      span += to_cell(axis, job.extent(axis));
    }
    is_small = span < (sizeof(T) == 4 ? bytes_of(element) << 24 : INT32_MAX);
    for (int k = 0; k < kWidth; ++k) to_column[k] = to_cell(0, k);
    for (int row = 0; row < kRows; ++row) {
      to_row[row] = to_cell(1, row % kWidth) + (kRank == 3 ? to_cell(kRank - 1, row / kWidth) : 0);
    }
  }

  /// Computes the corners' offsets in floating point. Requires is_small.
  template <typename Offset>
  FOVEAL_INLINE void find_near_corners(const Vec<T> (&starts)[kRank], Offset* corners) const {
    Vec<T> offset = starts[0] * Vec<T>(real_strides[0]);
    for (int axis = 1; axis < kRank; ++axis) offset = fmadd(starts[axis], Vec<T>(real_strides[axis]), offset);
    store_integers(corners, offset);
  }

  FOVEAL_INLINE void find_corners(const Vec<T> (&starts)[kRank], int64_t* __restrict corners) const {
    if (is_small) return find_near_corners(starts, corners);
    alignas(64) T whole[kLanes<T>];
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      store(whole, starts[axis]);
      FOVEAL_VECTORIZE
      for (int i = 0; i < kLanes<T>; ++i) corners[i] = (axis == 0 ? 0 : corners[i]) + int32_t(whole[i]) * strides[axis];
    }
  }

  /// The prefetch distance from a window's corner, in bytes.
  FOVEAL_INLINE int64_t ahead(const PrefetchPredictor& lookahead) const {
    return to_row[kRows - 1] + lookahead.distance(strides);
  }

  int64_t strides[kRank];
  T real_strides[kRank];
  bool has_dense_rows;
  bool is_small;  // whether T represents every offset exactly
  int64_t to_column[kWidth], to_row[kRows];
};

/// A vector of points that may touch the border, with masks for their windows.
template <typename T, int kRank, int kWidth>
struct WindowBatch {
  using Stencil = geometry::Stencil<Vec<T>, kRank, kWidth, WindowAxis<T, kWidth>>;

  /// Zeroes the lanes in which the cell is not a tap.
  FOVEAL_INLINE Vec<T> masked(Vec<T> value, int row, int column) const {
    return value & (has_row[row] & has_column[column]);
  }

  Stencil stencil;
  Vec<T> has_column[kWidth], has_row[WindowLayout<T, kRank, kWidth>::kRows];
  alignas(64) int64_t corners[kLanes<T>];       // in the input
  alignas(64) int64_t band_corners[kLanes<T>];  // in the gradient's band, counted from the start of the image
};

/// Gathers kRows contiguous rows of each point's window. `cells[row][column]` gets one lane per point.
template <typename Stored, typename T, int kRows, int kWidth, typename Offset>
FOVEAL_INLINE void load_cells(const char* plane, const int64_t* to_row, const Offset* corners,
                              Vec<T> (&cells)[kRows][kWidth]) {
  const char* rows[kRows];
  for (int row = 0; row < kRows; ++row) {
    rows[row] = plane + to_row[row];
    // Without this barrier, GCC spills one address per point to the stack, and updates them all for each channel.
    asm("" : "+r"(rows[row]));
  }
  FOVEAL_UNROLL
  for (int k = 0; k < kWidth; ++k) {
    asm volatile("" : "+r"(corners));  // load these offsets once for all rows, and do not hoist the loads
    FOVEAL_UNROLL
    for (int row = 0; row < kRows; ++row) cells[row][k] = gather_pieces<T, kWidth, Stored>(rows[row], corners, k);
  }
  FOVEAL_UNROLL
  for (int row = 0; row < kRows; ++row) unzip(cells[row]);
}

}  // namespace foveal::cpu::FOVEAL_ISA
