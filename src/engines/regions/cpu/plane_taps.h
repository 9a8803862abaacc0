// Applies a box's taps to planar maps, in two separable passes.
//
// A *line* is one bin row of one channel. The vertical pass blends map rows into a line, vectorised along x. Then
// kLanes lines are transposed, so that the horizontal pass has one line in each lane.
#pragma once

#include <vector>

#include "engines/regions/cpu/accumulator.h"
#include "engines/regions/cpu/tap_table.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Up to kLanes consecutive lines.
struct Lines {
  int64_t channel, row;  // of the first
  int64_t count;
  Block samples;  // with one lane for each line
};

/// Splits the bin rows `rows` of every channel of `samples` into Lines.
template <typename T, typename Visit>
void for_each_lines(const Block& samples, Range rows, const Visit& visit) {
  const bool crosses_channels = rows.size() == samples.rows && samples.lane_stride == samples.rows * samples.row_stride;
  const int64_t run = crosses_channels ? samples.lanes * samples.rows : rows.size();
  for (int64_t channel = 0; channel < (crosses_channels ? 1 : samples.lanes); ++channel) {
    for (int64_t line = 0; line < run; line += kLanes<T>) {
      Block block = samples;
      block.data = samples.address(channel * samples.lane_stride + (rows.begin + line) * samples.row_stride);
      block.lanes = std::min<int64_t>(run - line, kLanes<T>);
      block.lane_stride = samples.row_stride;
      block.rows = 1;
      visit(Lines{channel + line / samples.rows, rows.begin + line % samples.rows, block.lanes, block});
    }
  }
}

template <typename T>
class PlaneTaps {
 public:
  /// Whether the vertical pass blends every column under the box. If the x taps are sparse, it gathers one per tap.
  static bool uses_dense_columns(int64_t columns, int64_t taps, int64_t column_stride) {
    return columns <= taps * (column_stride == 1 ? 4 : 1);
  }

  static float cycles(const BoxTaps<T>& taps, const Footprint& footprint, int64_t column_stride) {
    const int64_t x_taps = std::ssize(taps.x().all());
    const bool takes_all = uses_dense_columns(footprint.columns.size(), x_taps, column_stride);
    const int64_t columns = takes_all ? footprint.columns.size() : x_taps;
    const auto vectors = float(divide_up(columns, kLanes<T>));
    const float vertical = takes_all && column_stride == 1 ? 2 + vectors : float(columns);
    const float line = 10 + 4 * (vectors + float(divide_up(taps.columns, kLanes<T>))) + float(x_taps) / kLanes<T>;
    return float(taps.y().all().size()) * vertical + float(taps.rows) * line;
  }

  void start_box(const BoxTaps<T>& taps, int64_t column_stride) {
    const Range extent = taps.x().extent();
    const std::span<const Tap<T>> x = taps.x().all();
    is_dense_ = uses_dense_columns(extent.size(), std::ssize(x), column_stride);
    is_contiguous_ = is_dense_ && column_stride == 1;
    left_ = extent.begin;
    columns_ = is_dense_ ? extent.size() : std::ssize(x);
    line_stride_ = round_up(columns_, kLanes<T>);
    lines_.reserve(kLanes<T> * line_stride_);
    across_.reserve(kLanes<T> * line_stride_);
    offsets_.clear();
    for (int64_t i = 0; !is_contiguous_ && i < columns_; ++i) {
      offsets_.push_back((is_dense_ ? left_ + i : x[i].index) * column_stride);
    }
  }

  /// Writes the lines' bins to `bins[column][kLanes]`, or adds them.
  void gather(const Block& planes, const Lines& lines, const AxisTaps<T>& y, const AxisTaps<T>& x, bool adds, T* bins) {
    dispatch_pixel_type<T>(planes.element, [&]<typename Stored>(Stored) {
      for_each_line(lines, y.bins, [&](int64_t channel, int64_t row, T* line) {
        blend_rows(static_cast<const Stored*>(planes.data) + channel * planes.lane_stride, planes.row_stride, y[row],
                   line);
      });
    });
    interleave(lines_block(lines), across_.data(), kLanes<T>);
    const T* across = across_.data();
    const auto sum_bins = [=](const auto taps_of, const auto column_of) __attribute__((always_inline)) {
      for (int64_t bin = 0, count = x.bins; bin < count; ++bin) {
        Vec<T> sum = adds ? load<T>(bins + bin * kLanes<T>) : Vec<T>(0);
        for (const Tap<T>& tap : taps_of(bin)) {
          sum = fmadd(Vec<T>(tap.weight), load<T>(across + column_of(tap) * kLanes<T>), sum);
        }
        store(bins + bin * kLanes<T>, sum);
      }
    };
    x.with_taps_of_bins([&](const auto taps_of) __attribute__((always_inline)) {
      if (is_dense_) return sum_bins(taps_of, [left = left_](const Tap<T>& tap) { return tap.index - left; });
      sum_bins(taps_of, [first = x.all().data()](const Tap<T>& tap) { return &tap - first; });
    });
  }

  /// The transpose of gather(), into a planar accumulator.
  void scatter(const Accumulator<T>& accumulator, const Lines& lines, const AxisTaps<T>& y, const AxisTaps<T>& x,
               const T* bins) {
    std::fill_n(across_.data(), columns_ * kLanes<T>, T(0));
    for (int64_t bin = 0; bin < x.bins; ++bin, bins += kLanes<T>) {
      for (const Tap<T>& tap : x[bin]) {
        T* column = column_of(tap, x);
        store(column, fmadd(Vec<T>(tap.weight), load<T>(bins), load<T>(column)));
      }
    }
    deinterleave(across_.data(), kLanes<T>, lines_block(lines));
    for_each_line(lines, y.bins, [&](int64_t channel, int64_t row, const T* line) {
      for (const Tap<T>& tap : y.within(row, accumulator.band())) {
        add_line(line, tap.weight, accumulator.layer(channel).row(tap.index));
      }
    });
  }

 private:
  template <typename Visit>
  FOVEAL_INLINE void for_each_line(const Lines& lines, int64_t rows, const Visit& visit) const {
    for (int64_t i = 0, channel = lines.channel, row = lines.row; i < lines.count; ++i) {
      visit(channel, row, lines_.data() + i * line_stride_);
      if (++row == rows) row = 0, ++channel;
    }
  }

  Block lines_block(const Lines& lines) const {
    return {lines_.data(), kElementOf<T>, lines.count, 1, columns_, line_stride_, columns_, 1};
  }

  FOVEAL_INLINE T* column_of(const Tap<T>& tap, const AxisTaps<T>& x) const {
    return across_.data() + (is_dense_ ? tap.index - left_ : &tap - x.all().data()) * kLanes<T>;
  }

  template <typename Stored>
  FOVEAL_INLINE void blend_rows(const Stored* plane, int64_t row_stride, std::span<const Tap<T>> y, T* line) const {
    const int64_t columns = columns_;
    if (!is_contiguous_) {
      std::fill_n(line, columns, T(0));
      for (const Tap<T> tap : y) {
        const Stored* row = plane + tap.index * row_stride;
        for (int64_t i = 0; i < columns; ++i) line[i] += tap.weight * T(row[offsets_[i]]);
      }
      return;
    }
    plane += left_;
    if constexpr (std::is_same_v<Stored, T>) {
      if (columns >= kLanes<T> && y.size() == 2) return blend_few_rows<2>(plane, row_stride, y.data(), line);
      if (columns >= kLanes<T> && y.size() == 3) return blend_few_rows<3>(plane, row_stride, y.data(), line);
      if (columns >= kLanes<T> && y.size() == 4) return blend_few_rows<4>(plane, row_stride, y.data(), line);
    }
    for (int64_t i = 0; i < columns; i += kLanes<T>) {
      Vec<T> sum(0);
      for (const Tap<T>& tap : y) {
        sum = fmadd(Vec<T>(tap.weight), load<T>(plane + tap.index * row_stride + i, columns - i), sum);
      }
      store(line + i, sum);
    }
  }

  /// Keeps the row pointers and weights in registers. The tail vector overlaps the previous one, so it needs no mask.
  template <int kRows>
  FOVEAL_INLINE void blend_few_rows(const T* plane, int64_t row_stride, const Tap<T>* y, T* line) const {
    const T* rows[kRows];
    Vec<T> weights[kRows];
    for (int r = 0; r < kRows; ++r) rows[r] = plane + y[r].index * row_stride, weights[r] = y[r].weight;
    const int64_t ahead = (y[kRows - 1].index - y[0].index + 4) * row_stride;
    const auto blend = [&](int64_t i) __attribute__((always_inline)) {
      prefetch(rows[kRows - 1], ahead + i);
      Vec<T> sum = weights[0] * load<T>(rows[0] + i);
      for (int r = 1; r < kRows; ++r) sum = fmadd(weights[r], load<T>(rows[r] + i), sum);
      store(line + i, sum);
    };
    const int64_t last = columns_ - kLanes<T>;
    for (int64_t i = 0; i < last; i += kLanes<T>) blend(i);
    blend(last);
  }

  FOVEAL_INLINE void add_line(const T* line, T weight, T* row) const {
    const int64_t columns = columns_;
    if (!is_contiguous_) {
      for (int64_t i = 0; i < columns; ++i) row[offsets_[i]] += weight * line[i];
      return;
    }
    row += left_;
    for (int64_t i = 0; i < columns; i += kLanes<T>) {
      const int64_t count = columns - i;
      store(row + i, fmadd(Vec<T>(weight), load<T>(line + i, count), load<T>(row + i, count)), count);
    }
  }

  bool is_dense_ = true, is_contiguous_ = true;
  int64_t left_ = 0, columns_ = 0, line_stride_ = 0;
  std::vector<int64_t> offsets_;
  Buffer<T> lines_;   // [line][column]
  Buffer<T> across_;  // [column][line]
};

}  // namespace foveal::cpu::FOVEAL_ISA
