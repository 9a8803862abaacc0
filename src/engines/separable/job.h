#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "geometry/resizing.h"
#include "geometry/spline.h"

namespace foveal {

/// For each result along one axis, the pixels that it reads and their weights.
struct AxisTable {
  FOVEAL_PORTABLE const double* weights_of(int64_t i) const { return weights + i * width; }

  /// The results that read a pixel. The taps must never move backwards.
  FOVEAL_PORTABLE geometry::TapRange readers_of(int32_t pixel) const {
    const auto count_while = [&](const auto& holds) {
      int32_t low = 0;
      for (int32_t high = size; low < high;) {
        const int32_t middle = low + (high - low) / 2;
        holds(taps[middle]) ? low = middle + 1 : high = middle;
      }
      return low;
    };
    const int32_t first = count_while([&](geometry::TapRange own) { return own.first + own.count <= pixel; });
    return {first, count_while([&](geometry::TapRange own) { return own.first <= pixel; }) - first};
  }

  FOVEAL_PORTABLE double weight_between(int32_t result, int32_t pixel) const {
    return weights_of(result)[pixel - taps[result].first];
  }

  int32_t size, width;
  geometry::TapRange* taps;
  double* weights;   // (size, width)
  int32_t* nearest;  // for labels: the pixel that settles a tie
};

/// Fills the tables of a resize.
struct TablesJob {
  FOVEAL_PORTABLE void fill(int axis, int32_t i) const {
    const AxisTable& table = tables[axis];
    table.taps[i] = axes[axis].taps(i, table.weights + int64_t{i} * table.width);
    if (axes[axis].mode == geometry::ResizeMode::kLabel) table.nearest[i] = axes[axis].nearest(i);
  }

  geometry::ResizeAxis axes[3];
  AxisTable tables[3];
};

/// Applies a table along each axis. Axis 0 is x.
struct SeparableJob {
  enum class Result : uint8_t {
    kSums,       // in any type that is interpolated
    kAbove,      // whether each sum is above the threshold, as bytes
    kBestClass,  // the channel with the greatest sum, as any integer, in an output of one channel
    kCopies,     // the one tap, bit for bit
    kLabels,     // see geometry/labels.h
  };

  View input, output;  // (N, C, D, H, W)
  AxisTable tables[3];
  Result result = Result::kSums;
  double threshold = 0;
  Element compared_as = Element::kFloat;  // the type to which sums are rounded before they are compared
  bool is_transposed = false;             // whether the tables lead from the output to the input
  bool saturates_rows = false;            // whether the sums along x come first, and are clamped to [0, 255]
};

/// Turns pixels into a spline's coefficients, in place, along one of the last three axes.
struct PrefilterJob {
  View values;  // (N, C, D, H, W), float32 or float64, with dense rows
  int axis;     // 0 is x
  geometry::Padding padding;
};

}  // namespace foveal
