// Two ways to hold the bins of some boxes, for the direct route. `Box::for_each_tap()` calls `visit(offset, weight)`.
#pragma once

#include <numeric>
#include <vector>

#include "core/cpu/simd.h"
#include "engines/regions/cpu/tap_plan.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The bins of some boxes, as lists of taps.
template <typename T>
class SampledBins {
 public:
  struct Box {
    template <typename Visit>
    FOVEAL_INLINE void for_each_tap(int64_t row, int64_t column, int64_t row_stride, int64_t column_stride,
                                    const Visit& visit) const {
      const std::span<const Tap<T>> ys = taps.y()[row], xs = taps.x()[column];
      for (const Tap<T> y : ys) {
        for (const Tap<T> x : xs) visit(y.index * row_stride + x.index * column_stride, y.weight * x.weight);
      }
    }

    BoxTaps<T> taps;
  };

  size_t bytes() const { return table_.bytes(); }
  void clear() { table_.truncate(0); }
  Box at(int64_t position, int64_t rows, int64_t columns) const { return {table_.at(position, rows, columns)}; }

  /// Returns the box's position.
  int64_t append(const LinearRegionJob& job, const LinearBoxes<T>& boxes, int64_t box) {
    const int64_t position = table_.end_position();
    append_taps(job, boxes, box, table_);
    return position;
  }

 private:
  TapTable<T> table_;
};

/// The same for average pooling. A bin is a rectangle of equal weights, and needs no list.
template <typename T>
class AveragedBins {
 public:
  struct Side {
    geometry::Span pixels;
    T weight;
  };

  struct Box {
    template <typename Visit>
    FOVEAL_INLINE void for_each_tap(int64_t row, int64_t column, int64_t row_stride, int64_t column_stride,
                                    const Visit& visit) const {
      const Side y = rows[row], x = columns[column];
      if (x.pixels.empty()) return;
      const T weight = y.weight * x.weight;
      for (int64_t i = y.pixels.begin; i < y.pixels.end; ++i) {
        int64_t offset = i * row_stride + x.pixels.begin * column_stride;
        _Pragma("GCC unroll 1") for (int32_t j = x.pixels.begin; j < x.pixels.end; ++j, offset += column_stride)
            visit(offset, weight);
      }
    }

    /// A bin's mean, vectorised along its rows, which must be dense.
    template <typename Stored>
    FOVEAL_INLINE T mean(const Stored* plane, int64_t row, int64_t column, int64_t row_stride) const {
      const Side y = rows[row], x = columns[column];
      Vec<T> sum(0);
      for (int64_t j = x.pixels.begin; j < x.pixels.end; j += kLanes<T>) {
        Vec<T> own(0);
        for (int64_t i = y.pixels.begin; i < y.pixels.end; ++i)
          own = fmadd(Vec<T>(y.weight), load<T>(plane + i * row_stride + j, x.pixels.end - j), own);
        sum = fmadd(Vec<T>(x.weight), own, sum);
      }
      if constexpr (std::is_same_v<T, float>) return reduce_add(sum);
      T lanes[kLanes<T>];  // torch reduces doubles in a loop that takes longer than the bin
      store(lanes, sum);
      return std::reduce(lanes, lanes + kLanes<T>);
    }

    const Side *rows, *columns;
  };

  size_t bytes() const { return sides_.size() * sizeof(Side); }
  void clear() { sides_.clear(); }
  Box at(int64_t position, int64_t rows, int64_t /*columns*/) const {
    return {&sides_[position], &sides_[position + rows]};
  }

  FOVEAL_INLINE int64_t append(const LinearRegionJob& job, const LinearBoxes<T>& boxes, int64_t box) {
    const int64_t position = std::ssize(sides_), rows = job.samples.size[2], columns = job.samples.size[3];
    const geometry::Roi<T> roi = boxes.boxes.roi(box);
    if (!roi.is_finite()) {
      sides_.resize(position + rows + columns);
      return position;
    }
    const auto axes = geometry::average_bins(roi, job.levels[0].shape<T>(), boxes.bins[1], boxes.bins[0]);
    const auto add = [&](geometry::Span pixels) {
      Side& side = sides_.emplace_back();
      side.pixels = pixels, side.weight = pixels.empty() ? 0 : 1 / T(pixels.end - pixels.begin);
    };
    for (int64_t bin = 0; bin < rows; ++bin) add(axes.y.span(job.tile.first[1] + bin));
    for (int64_t bin = 0; bin < columns; ++bin) add(axes.x.span(job.tile.first[0] + bin));
    tally("samples of boxes", rows + columns);
    return position;
  }

 private:
  std::vector<Side> sides_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
