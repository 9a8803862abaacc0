#pragma once

#include "core/backend.h"
#include "core/view.h"

namespace foveal {

/// All tensors are (N, D, H, W) and contiguous. A picture has a depth of 1. An image has fewer than 2^31 pixels.
struct ComponentsJob {
  FOVEAL_PORTABLE int32_t rows() const { return depth * height; }
  FOVEAL_PORTABLE int32_t pixels() const { return rows() * width; }

  /// Calls `visit(earlier row)` for each row of an image that touches this one.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_earlier_row(int32_t row, const Visit& visit) const {
    const int32_t y = row % height;
    if (y > 0) visit(row - 1);
    if (row < height) return;
    visit(row - height);
    if (is_diagonal && y > 0) visit(row - height - 1);
    if (is_diagonal && y + 1 < height) visit(row - height + 1);
  }

  /// Whether two pixels of `masks` have the same bits.
  FOVEAL_PORTABLE bool are_equal(int64_t a, int64_t b) const { return bits_at(a) == bits_at(b); }

  FOVEAL_PORTABLE uint64_t bits_at(int64_t pixel) const {
    if (value_bytes <= 2) return value_bytes <= 1 ? masks[pixel] : reinterpret_cast<const uint16_t*>(masks)[pixel];
    return value_bytes == 4 ? reinterpret_cast<const uint32_t*>(masks)[pixel]
                            : reinterpret_cast<const uint64_t*>(masks)[pixel];
  }

  const uint8_t* masks;
  int64_t images;
  int32_t depth, height, width;
  bool is_diagonal;
  int32_t *labels, *areas;  // results
  int value_bytes;          // if only equal pixels are joined, the size of one; otherwise 0, and they are bytes
  bool is_cleared;          // whether the results start as zeros
};

}  // namespace foveal
