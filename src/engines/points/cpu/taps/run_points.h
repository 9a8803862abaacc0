// Turns a run's coordinates into stencils and weights, and a contraction's dot products into the coordinates' gradient.
#pragma once

#include <algorithm>

#include "core/portable/memory.h"
#include "engines/points/cpu/sources/lookahead.h"
#include "engines/points/cpu/taps/fill.h"
#include "engines/points/cpu/taps/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Holds one run at a time, and processes it in vectors of points. `first` is always a point's index within the run.
template <typename T, int kRank, int kWidth>
class RunPoints {
 public:
  RunPoints(const PointsJob& job, const CoordinateSource<T>& source)
      : job_(job), source_(source), options_(job.options), order_(job.order), directions_(job.order) {
    for (int axis = 0; axis < kRank; ++axis) extents_[axis] = T(job.extent(axis));
  }

  void start(const Run& run) {
    run_ = run;
    source_.read(run, coordinates_);
    coordinates_.pad_last_vector(kRank, run.count);
    lookahead_.follow(job_, run, coordinates_);
    for (int64_t index = 0; index < order_; ++index) {
      source_.read_direction(run, index, directions_[index]);
      directions_[index].pad_last_vector(is_projected() ? 3 : kRank, run.count);
    }
  }

  FOVEAL_INLINE int64_t count(int64_t first = 0) const { return run_.count - first; }

  FOVEAL_INLINE geometry::AxisStencil<Vec<T>, kWidth> stencil(int axis, int64_t first) const {
    if (axis == 0) upcoming().prefetch(kRank, first);
    return options_.stencil<kRank, kWidth>(load<T>(coordinates_.along[axis] + first), Vec<T>(extents_[axis]));
  }

  FOVEAL_INLINE const PrefetchPredictor& lookahead() const { return lookahead_; }
  FOVEAL_INLINE Upcoming<T> upcoming() const { return coordinates_.upcoming; }
  FOVEAL_INLINE const T* coordinates(int axis) const { return coordinates_.along[axis]; }

  /// Computes the taps' weights, differentiated along the job's directions, and for `last_axis` unless that is -1.
  template <typename Stencil>
  FOVEAL_INLINE void weigh(const Stencil& stencil, int64_t first, int last_axis,
                           typename Stencil::Weights& weights) const {
    if (order_ == 0) return stencil.weights(0, [](int64_t, int) { return Vec<T>(0); }, last_axis, weights);
    // The out-of-line call gets copies, so that the common path can keep its weights in registers.
    typename Stencil::Weights moving;
    weigh_with_directions(Stencil(stencil), first, last_axis, moving);
    for (int tap = 0; tap < Stencil::kTaps; ++tap) weights[tap] = moving[tap];
  }

  /// Turns a batch's per-tap dot products into its coordinates' gradient.
  template <typename Stencil>
  FOVEAL_INLINE void find_gradient(const Stencil& stencil, int64_t first, const Vec<T>* products) {
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      typename Stencil::Weights weights;
      weigh(stencil, first, axis, weights);
      store(gradient_.along[axis] + first, weighted_sum(weights, products, stencil.initial()));
    }
    if (order_ == 0 || !is_projected()) return;
    typename Stencil::Weights weights;
    weigh_with_directions(Stencil(stencil), first, kRank, weights);
    store(gradient_.along[2] + first, weighted_sum(weights, products, stencil.initial()));
  }

  /// `samples` is the run's output in type T, with one lane per channel.
  void add_fill(const Block& samples, Range channels) const {
    if (job_.fill.count > 0) fill_term().gather(samples, channels);
  }

  /// Hands the run's gradient to the source, once all its batches have been through find_gradient().
  void emit_gradient(const Block& samples, Range channels) {
    if (job_.fill.count > 0) fill_term().contract(samples, channels, gradient_);
    source_.take_gradient(run_, gradient_, /*adds=*/channels.begin > 0);
  }

 private:
  bool is_projected() const { return kRank == 2 && job_.is_projected; }
  FillTerm<T> fill_term() const { return {job_, coordinates_, directions_.data()}; }

  template <typename Stencil>
  __attribute__((noinline)) void weigh_with_directions(const Stencil& stencil, int64_t first, int last_axis,
                                                       typename Stencil::Weights& weights) const {
    const auto direction = [&](int64_t index, int axis) { return load<T>(directions_[index].along[axis] + first); };
    stencil.weights(order_, direction, last_axis, weights, is_projected());
  }

  RunValues<T> coordinates_, gradient_;
  const PointsJob& job_;
  const CoordinateSource<T>& source_;
  Interpolation options_;
  int64_t order_;
  Buffer<RunValues<T>> directions_;
  PrefetchPredictor lookahead_;
  Run run_{};
  T extents_[kRank];
};

}  // namespace foveal::cpu::FOVEAL_ISA
