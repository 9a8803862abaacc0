// Packs tensors of any type and any strides into the interleaved layout that the vector kernels use, and unpacks them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portable/memory.h"
#include "core/portable/tasks.h"
#include "core/view.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A strided 3D slice of a tensor. `lanes` is the axis that is vectorised, usually the channels.
struct Block {
  /// Some channels of one entry of a four-dimensional view.
  static Block of(const View& view, int64_t entry, Range channels) {
    return {view.address(entry * view.stride[0] + channels.begin * view.stride[1]),
            view.element,
            channels.size(),
            view.size[2],
            view.size[3],
            view.stride[1],
            view.stride[2],
            view.stride[3]};
  }

  // These build the result member by member, because copying a Block that was just written stalls store forwarding.
  Block crop(Range kept_rows, Range kept_columns) const {
    void* corner = address(kept_rows.begin * row_stride + kept_columns.begin * column_stride);
    return {corner, element, lanes, kept_rows.size(), kept_columns.size(), lane_stride, row_stride, column_stride};
  }

  Block crop(Range kept_rows) const { return crop(kept_rows, {0, columns}); }

  Block select(Range kept) const {
    return {
        address(kept.begin * lane_stride), element, kept.size(), rows, columns, lane_stride, row_stride, column_stride};
  }

  /// The same elements as one long row, where the strides allow it.
  Block flattened() const {
    const int64_t step = columns == 1 ? row_stride : column_stride;
    const bool is_even = row_stride == columns * step;
    return {data,        element,    lanes, is_even ? 1 : rows, is_even ? rows * columns : columns,
            lane_stride, row_stride, step};
  }

  /// A software prefetcher for this block, for jumps that the hardware prefetcher cannot predict.
  __attribute__((always_inline)) Prefetcher prefetcher(int64_t steps) const {
    const int64_t span = (lanes - 1) * lane_stride + (rows - 1) * row_stride + (columns - 1) * column_stride + 1;
    const bool is_dense = span <= 2 * lanes * rows * columns;
    return {data, is_dense ? std::min(span * bytes_of(element), tuning::kL1Bytes) : 0, steps};
  }

  template <typename Stored>
  Stored& at(int64_t lane, int64_t row, int64_t column) const {
    return static_cast<Stored*>(data)[lane * lane_stride + row * row_stride + column * column_stride];
  }

  void* address(int64_t offset) const { return static_cast<char*>(data) + offset * bytes_of(element); }

  void* data;
  Element element;
  int64_t lanes, rows, columns;
  int64_t lane_stride, row_stride, column_stride;
};

/// Copies the block to `to[row][column][width]`. Padding lanes are zeroed.
template <typename T>
void interleave(const Block& from, T* to, int64_t width);

/// The reverse, rounding to the block's type. Unless `width` is 1 or a whole number of vectors, it may read
/// up to a vector beyond the end of `from`.
template <typename T>
void deinterleave(const T* from, int64_t width, const Block& to);

/// Copies the block to `to[lane][row][column]`, whose lanes lie `lane_stride` apart.
template <typename T>
void copy_to_planes(const Block& from, T* to, int64_t lane_stride);

template <typename T>
void copy_from_planes(const T* from, int64_t lane_stride, const Block& to);

void fill_with_zeros(const Block& block);

}  // namespace foveal::cpu::FOVEAL_ISA
