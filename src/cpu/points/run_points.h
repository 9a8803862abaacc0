// From a run's coordinates to stencils and weights, and from a contraction's products back to their gradient.
#pragma once

#include <algorithm>

#include "cpu/memory.h"
#include "cpu/points/runs.h"
#include "cpu/points/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Room for the coordinates of a run, axis by axis.
template <typename T, int kRank>
struct RunCoordinates {
  void read(const View& grid, const Run& run, int64_t step) {
    const T* __restrict from = grid.as<T>() + run.grid_offset;
    const int64_t axis_stride = grid.stride[kRank + 1], count = run.count;
    const auto split = [&](int64_t point_stride, int64_t stride) __attribute__((always_inline)) {
      for (int64_t i = 0; i < count; ++i) {
        for (int axis = 0; axis < kRank; ++axis) along[axis][i] = from[i * point_stride + axis * stride];
      }
    };
    // Constant strides let the compiler use vectors.
    axis_stride == 1 && step == kRank ? split(kRank, 1) : split(step, axis_stride);
    for (T* values : along) std::fill(values + count, values + round_up(count, kLanes<T>), values[0]);
  }

  alignas(64) T along[kRank][Run::kMostPoints];
};

/// A run, a vector of points at a time. It holds copies of what it needs of the job, which can stay in registers.
template <typename T, int kRank, int kWidth>
class RunPoints {
 public:
  RunPoints() = default;
  FOVEAL_INLINE RunPoints(const GridSampleJob& job, const Runs& runs, const Run& run, RunCoordinates<T, kRank>& room)
      : coordinates_(&room),
        directions_(&job.directions),
        options_(job.options),
        order_(job.directions.size[0]),
        first_point_(run.first),
        count_(run.count),
        step_(runs.grid_step()),
        next_grid_(run.grid_offset + run.count * step_),
        grid_(job.grid.as<T>()),
        gradient_(job.grid_gradient.as<T>()) {
    room.read(job.grid, run, step_);
    for (int axis = 0; axis < kRank; ++axis) extents_[axis] = T(job.extent(axis));
  }

  /// How many points the batch from `first` on has.
  FOVEAL_INLINE int64_t count(int64_t first) const { return std::min<int64_t>(count_ - first, kLanes<T>); }

  FOVEAL_INLINE geometry::AxisStencil<Vec<T>, kWidth> stencil(int axis, int64_t first) const {
    return options_.stencil<kRank, kWidth>(load<T>(coordinates_->along[axis] + first), Vec<T>(extents_[axis]));
  }

  /// The next run's coordinates arrive while this one is computed.
  FOVEAL_INLINE void prefetch_next_run(int64_t first) const {
    for (int line = 0; line < kRank; ++line) prefetch(grid_, next_grid_ + first * step_ + line * kLanes<T>);
  }

  /// Differentiated along the job's directions, and for `last_axis` unless that is -1.
  template <typename Stencil>
  FOVEAL_INLINE void weigh(const Stencil& stencil, int64_t first, int last_axis,
                           typename Stencil::Weights& weights) const {
    if (order_ == 0) return stencil.weights(0, [](int64_t, int) { return Vec<T>(0); }, last_axis, weights);
    // By way of a copy, so that the usual case can keep its weights in registers.
    typename Stencil::Weights moving;
    weigh_moving(stencil, *directions_, first_point_ + first, count(first), last_axis, moving);
    for (int tap = 0; tap < Stencil::kTaps; ++tap) weights[tap] = moving[tap];
  }

  /// Turns a batch's products into its points' gradient, and stores or adds that.
  template <typename Stencil>
  FOVEAL_INLINE void emit_gradient(const Stencil& stencil, int64_t first, const Vec<T>* products, bool adds) const {
    alignas(64) T slopes[kRank][kLanes<T>];
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      typename Stencil::Weights weights;
      weigh(stencil, first, axis, weights);
      store(slopes[axis], weighted_sum(weights, products, stencil.blank()));
      prefetch(gradient_, (first_point_ + first + 4 * kLanes<T>)*kRank + axis * kLanes<T>);
    }
    T* __restrict gradient = gradient_ + (first_point_ + first) * kRank;
    const auto join = [&](int64_t points, bool to_earlier) __attribute__((always_inline)) {
      FOVEAL_VECTORIZE
      for (int64_t i = 0; i < points; ++i) {
        for (int axis = 0; axis < kRank; ++axis) {
          gradient[i * kRank + axis] = to_earlier ? gradient[i * kRank + axis] + slopes[axis][i] : slopes[axis][i];
        }
      }
    };
    count(first) == kLanes<T> && !adds ? join(kLanes<T>, false) : join(count(first), adds);
  }

 private:
  template <typename Stencil>
  __attribute__((noinline)) static void weigh_moving(const Stencil& stencil, const View& directions, int64_t point,
                                                     int64_t count, int last_axis, typename Stencil::Weights& weights) {
    const auto direction = [&](int64_t index, int axis) {
      return load_strided<T>(directions.as<T>() + point * kRank + index * directions.stride[0] + axis, kRank, count);
    };
    stencil.weights(directions.size[0], direction, last_axis, weights);
  }

  const RunCoordinates<T, kRank>* coordinates_;
  const View* directions_;
  GridOptions options_;
  int64_t order_, first_point_, count_, step_, next_grid_;
  const T* grid_;
  T* gradient_;
  T extents_[kRank];
};

}  // namespace foveal::cpu::FOVEAL_ISA
