// Sparse tap tables in global memory. A setup kernel builds them once for all channels, so the main kernels compute no
// geometry.
#pragma once

#include "core/cuda/kernel.h"
#include "engines/regions/job.h"

namespace foveal::cuda {

template <typename T>
struct alignas(2 * sizeof(T)) TableTap {
  int32_t index;
  T weight;
};

/// One row of the sparse table: the taps of one bin along one axis, indexed by pixel. In the transposed table, it holds
/// the taps of the pixel `lowest`, indexed by bin.
struct alignas(16) Line {
  int32_t first, count;
  int32_t lowest, highest;
};

struct alignas(16) AxisHeader {
  int32_t image, level;
  int32_t is_finite;
  int32_t pixels;  // the lines of the transposed table
};

/// A *slot* is one term of one box, and has room for its two axes: y is 0, and x is 1.
template <typename T>
struct TapTable {
  FOVEAL_PORTABLE int32_t first_line(int32_t slot, int axis) const {
    return slot * (lines_of[0] + lines_of[1]) + axis * lines_of[0];
  }
  FOVEAL_PORTABLE Line line(int32_t slot, int axis, int32_t index) const {
    return load(lines + first_line(slot, axis) + index);
  }

  Line* lines;
  TableTap<T>* taps;
  int32_t lines_of[2], taps_of[2];
};

template <typename T>
struct TapTables {
  FOVEAL_PORTABLE AxisHeader header(int32_t slot, int axis = 0) const { return load(headers + 2 * slot + axis); }

  AxisHeader* headers;
  TapTable<T> by_bin, by_pixel;  // the second only if it is transposed
  int32_t terms;
  int64_t first_box, boxes;
};

/// The most pyramid levels that fit in the kernel parameters.
inline constexpr int kMaxLevels = 12;

/// Builds the tables in chunks of boxes that fit a bounded workspace, and calls `apply` for each chunk.
template <typename T>
void with_tap_tables(Device device, const LinearRegionJob& job, bool transposes,
                     c10::function_ref<void(const TapTables<T>&)> apply);

}  // namespace foveal::cuda
