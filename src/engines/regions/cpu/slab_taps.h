// Applies the taps of one bin row to a slab, vectorised over channels.
#pragma once

#include "engines/regions/cpu/slab.h"
#include "engines/regions/cpu/tap_table.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A few rows of a slab and their weights, held in registers along a whole row of bins.
template <typename T, int kVectors, int kRows>
struct WeightedRows {
  FOVEAL_INLINE WeightedRows(const Slab<T>& slab, const Tap<T>* taps)
      : pixel_stride(slab.pixel_stride), width(slab.width) {
    for (int r = 0; r < kRows; ++r) {
      rows[r] = slab.row(taps[r].index);
      weights[r] = Vec<T>(taps[r].weight);
    }
  }

  FOVEAL_INLINE void gather(const AxisTaps<T> x, bool adds, T* first_bin) const {
    constexpr int kStep = kVectors * kLanes<T>;
    const auto gather_bins = [=, this](const auto taps_of) __attribute__((always_inline)) {
      // In a wide slab, channels are the inner loop, for long contiguous reads.
      const auto walk = [&](auto lanes) __attribute__((always_inline)) {
        T* bins = first_bin;
        for (int64_t bin = 0; bin < x.bins; ++bin) {
          const auto taps = taps_of(bin);
          for (int64_t lane = 0; lane < lanes; lane += kStep, bins += kStep) sum_taps(taps, lane, adds, bins);
        }
      };
      kVectors == 1 || width == kStep ? walk(std::integral_constant<int64_t, kStep>()) : walk(width);
    };
    if constexpr (kHasVectorRegisters && sizeof(T) == 4) return x.with_taps_of_bins(gather_bins);
    gather_bins([&](int64_t bin) { return x[bin]; });
  }

  template <typename Taps>
  FOVEAL_INLINE void sum_taps(Taps taps, int64_t lane, bool adds, T* bin) const {
    Vec<T> sums[kVectors];
    for (int v = 0; v < kVectors; ++v) sums[v] = Vec<T>(0);
    for (const Tap<T>& tap : taps) {
      FOVEAL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t offset = tap.index * pixel_stride + lane + v * kLanes<T>;
        Vec<T> column = weights[0] * load<T>(rows[0] + offset);
        for (int r = 1; r < kRows; ++r) column = fmadd(weights[r], load<T>(rows[r] + offset), column);
        sums[v] = fmadd(Vec<T>(tap.weight), column, sums[v]);
      }
    }
    // The earlier rows' sum is added last, because one accumulator for a large bin would build up rounding error.
    for (int v = 0; v < kVectors; ++v)
      store(bin + v * kLanes<T>, adds ? sums[v] + load<T>(bin + v * kLanes<T>) : sums[v]);
  }

  FOVEAL_INLINE void scatter(const AxisTaps<T> x, const T* bins) const {
    for (int64_t bin = 0; bin < x.bins; ++bin, bins += kVectors * kLanes<T>) {
      Vec<T> values[kVectors];
      for (int v = 0; v < kVectors; ++v) values[v] = load<T>(bins + v * kLanes<T>);
      for (const Tap<T> tap : x[bin]) {
        FOVEAL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int64_t offset = tap.index * pixel_stride + v * kLanes<T>;
          const Vec<T> column = Vec<T>(tap.weight) * values[v];
          for (int r = 0; r < kRows; ++r) store(rows[r] + offset, fmadd(weights[r], column, load<T>(rows[r] + offset)));
        }
      }
    }
  }

  Vec<T> weights[kRows];
  T* rows[kRows];
  int64_t pixel_stride, width;
};

/// Calls `visit(WeightedRows)` for the rows of `y`, four at a time.
template <typename T, typename Visit>
FOVEAL_INLINE void for_weighted_rows(const Slab<T>& slab, std::span<const Tap<T>> y, const Visit& visit) {
  const auto at_width = [&]<int kVectors>() __attribute__((always_inline)) {
    for (; y.size() >= 4; y = y.subspan(4)) visit(WeightedRows<T, kVectors, 4>(slab, y.data()));
    if (y.size() == 3) visit(WeightedRows<T, kVectors, 3>(slab, y.data()));
    if (y.size() == 2) visit(WeightedRows<T, kVectors, 2>(slab, y.data()));
    if (y.size() == 1) visit(WeightedRows<T, kVectors, 1>(slab, y.data()));
  };
  slab.width == kLanes<T> ? at_width.template operator()<1>() : at_width.template operator()<kWideVectors>();
}

/// Writes one row of bins to `bins[column][slab.width]`, or adds it.
template <typename T>
void gather_bin_row(const Slab<T>& slab, std::span<const Tap<T>> y, const AxisTaps<T>& x, bool adds, T* bins) {
  if (y.empty() && !adds) std::fill_n(bins, x.bins * slab.width, T(0));
  for_weighted_rows(slab, y, [&](const auto& rows) __attribute__((always_inline)) {
    rows.gather(x, adds, bins);
    adds = true;
  });
}

/// The transpose of gather_bin_row().
template <typename T>
void scatter_bin_row(const Slab<T>& slab, std::span<const Tap<T>> y, const AxisTaps<T>& x, const T* bins) {
  for_weighted_rows(slab, y, [&](const auto& rows) __attribute__((always_inline)) { rows.scatter(x, bins); });
}

}  // namespace foveal::cpu::FOVEAL_ISA
