#include "cpu/points/grid_points.h"

#include <algorithm>

#include "cpu/memory.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank, int kWidth>
class Planner final : public GridPlanner<T> {
 public:
  Planner(const GridSampleJob& job, const Runs& runs) : job_(job), step_(runs.grid_step()) {}

  void start(const Run& run) override {
    run_ = run;
    const T* __restrict grid = job_.grid.as<T>() + run.grid_offset;
    const int64_t axis_stride = job_.grid.stride[kRank + 1], count = run.count;
    const auto split = [&](int64_t point_stride, int64_t stride) __attribute__((always_inline)) {
      for (int64_t i = 0; i < count; ++i) {
        for (int axis = 0; axis < kRank; ++axis) coordinates_[axis][i] = grid[i * point_stride + axis * stride];
      }
    };
    // Constant strides let the compiler use vectors.
    step_ == kRank&& axis_stride == 1 ? split(kRank, 1) : split(step_, axis_stride);
    for (T* values : coordinates_) std::fill(values + count, values + round_up(count, kLanes<T>), values[0]);
  }

  __attribute__((flatten)) Range outer_extent() override {
    const Vec<T> beyond(T(job_.extent(kRank - 1)));
    Vec<T> lowest = beyond, highest(-1);
    for (int64_t first = 0; first < run_.count; first += kLanes<T>) {
      for (const Vec<T>& index : along(kRank - 1, first).index) {
        lowest = lesser(lowest, if_less(index, Vec<T>(0), beyond, index));
        highest = greater(highest, index);
      }
    }
    const T low = at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return lesser(a, b); }, lowest);
    const T high = at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return greater(a, b); }, highest);
    return {int64_t(low), std::max(int64_t(high) + 1, int64_t(low))};
  }

  __attribute__((flatten)) void plan(int64_t first, const PixelStrides& strides, TapBatch<T>& batch) override {
    plan_with(first, batch, [&](const Stencil& stencil) { batch.place(stencil, count(), strides); });
  }

  __attribute__((flatten)) void plan(int64_t first, const PixelStrides& strides, WindowBatch<T>& batch) override {
    plan_with(first, batch, [&](const Stencil& stencil) { batch.place(stencil, count(), job_.extent(0), strides); });
  }

  __attribute__((flatten)) void emit_gradient(const Vec<T>* products, bool adds) override {
    alignas(64) T slopes[kRank][kLanes<T>];
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      Weights weights;
      weigh(axis, weights);
      store(slopes[axis], weighted_sum(weights, products, stencil_.blank()));
    }
    T* __restrict gradient = job_.grid_gradient.as<T>() + (run_.first + first_) * kRank;
    const auto join = [&](int64_t points, bool to_earlier) __attribute__((always_inline)) {
      FOVEAL_VECTORIZE
      for (int64_t i = 0; i < points; ++i) {
        for (int axis = 0; axis < kRank; ++axis) {
          gradient[i * kRank + axis] = to_earlier ? gradient[i * kRank + axis] + slopes[axis][i] : slopes[axis][i];
        }
      }
    };
    count() == kLanes<T> && !adds ? join(kLanes<T>, false) : join(count(), adds);
  }

 private:
  using Stencil = geometry::Stencil<Vec<T>, kRank, kWidth>;
  using Weights = typename Stencil::Weights;

  int64_t count() const { return std::min<int64_t>(run_.count - first_, kLanes<T>); }

  geometry::AxisStencil<Vec<T>, kWidth> along(int axis, int64_t first) const {
    return job_.options.stencil<kRank, kWidth>(load<T>(coordinates_[axis] + first), Vec<T>(T(job_.extent(axis))));
  }

  template <typename Batch, typename Place>
  void plan_with(int64_t first, Batch& batch, const Place& place) {
    first_ = first;
    for (int line = 0; line < kRank; ++line) {  // of the next run's coordinates, and of this batch's gradient
      const int64_t further = line * kLanes<T>;
      prefetch(job_.grid.as<T>(), run_.grid_offset + (run_.count + first) * step_ + further);
      if (job_.pass == Pass::kContract)
        prefetch(job_.grid_gradient.as<T>(), (run_.first + first + 64) * kRank + further);
    }
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) stencil_.axes[axis] = along(axis, first);
    place(stencil_);
    if (job_.pass == Pass::kContract) return;
    Weights weights;
    weigh(-1, weights);
    set_weights(batch, weights);
  }

  void weigh(int last_axis, Weights& weights) const {
    const auto none = [](int64_t /*index*/, int /*axis*/) { return Vec<T>(0); };
    job_.directions.size[0] == 0 ? stencil_.weights(0, none, last_axis, weights) : weigh_moving(last_axis, weights);
  }

  __attribute__((noinline)) void weigh_moving(int last_axis, Weights& weights) const {
    const T* directions = job_.directions.as<T>() + (run_.first + first_) * kRank;
    const auto direction = [&](int64_t index, int axis) {
      return load_strided<T>(directions + index * job_.directions.stride[0] + axis, kRank, count());
    };
    stencil_.weights(job_.directions.size[0], direction, last_axis, weights);
  }

  Stencil stencil_;
  alignas(64) T coordinates_[kRank][Run::kMostPoints];
  const GridSampleJob& job_;
  int64_t step_;
  Run run_{};
  int64_t first_ = 0;
};

}  // namespace

template <typename T>
std::unique_ptr<GridPlanner<T>> GridPlanner<T>::make(const GridSampleJob& job, const Runs& runs) {
  std::unique_ptr<GridPlanner> planner;
  job.with_stencil_shape(
      [&]<int kRank, int kWidth>() { planner = std::make_unique<Planner<T, kRank, kWidth>>(job, runs); });
  return planner;
}

template class GridPlanner<float>;
template class GridPlanner<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
