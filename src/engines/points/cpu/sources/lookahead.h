// Prefetch prediction for the reads of the input.
#pragma once

#include <cmath>

#include "engines/points/cpu/sources/source.h"
#include "geometry/scattered.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The number of pixels per unit of a coordinate.
inline double pixels_per_unit(const PointsJob& job, int axis) {
  return job.options.units == geometry::Units::kPixels ? 1 : double(job.extent(axis)) / 2;
}

/// Predicts the pixels that later runs read, from the step between the last two runs of a tile. Without tiles, it
/// assumes that the image is not rotated.
class PrefetchPredictor {
 public:
  template <typename T>
  FOVEAL_INLINE void follow(const PointsJob& job, const Run& run, const RunValues<T>& coordinates) {
    constexpr double kFarthest = 100;
    double runs_ahead = 7;
    const bool is_below_last = run.number == next_in_tile_;
    for (int axis = 0; axis < job.rank() && (is_below_last || run.rows_below > 0); ++axis) {
      const double now = coordinates.along[axis][0];
      const double step = (now - last_[axis]) * pixels_per_unit(job, axis);
      if (axis == 0 && std::abs(step) > 0.5) runs_ahead = 12;  // along a row, the next cache line is further away
      const double pixels = step * runs_ahead;
      if (is_below_last) pixels_[axis] = std::abs(pixels) < kFarthest ? int64_t(pixels) : 0;
      last_[axis] = now;
    }
    next_in_tile_ = run.rows_below > 0 ? run.number + 1 : -1;
    turn_ = int(run.number & 15);
    const T* rows = coordinates.along[1];
    is_scattered_ = run.count > 2 && geometry::is_scattered(rows[0], rows[1], rows[2], pixels_per_unit(job, 1));
  }

  /// The prefetch distance from a point's offset, in the units of `strides`, which start with x.
  template <int kRank>
  FOVEAL_INLINE int64_t distance(const int64_t (&strides)[kRank]) const {
    int64_t sum = 0;
    for (int axis = 0; axis < kRank && !is_scattered_; ++axis) sum += pixels_[axis] * strides[axis];
    return sum;
  }

  /// The lane that prefetches for its batch. It rotates from run to run.
  template <typename T>
  FOVEAL_INLINE int lane() const {
    return turn_ % kLanes<T>;
  }

 private:
  int64_t pixels_[3] = {0, 3, 0};
  double last_[3] = {};
  int64_t next_in_tile_ = -1;
  int turn_ = 0;
  bool is_scattered_ = false;  // random access, where prefetching would only waste bandwidth
};

}  // namespace foveal::cpu::FOVEAL_ISA
