#include "cpu/points/grid_planner.h"

#include "cpu/points/run_points.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank, int kWidth>
class Planner final : public GridPlanner<T> {
 public:
  Planner(const GridSampleJob& job, const Runs& runs) : job_(job), runs_(runs) {}

  void start(const Run& run) override {
    points_ = {job_, runs_, run, coordinates_};
    count_ = run.count;
  }

  FOVEAL_FLATTEN Range outer_extent() override {
    const RunPoints<T, kRank, kWidth> points = points_;
    const Vec<T> beyond(T(job_.extent(kRank - 1)));
    Vec<T> lowest = beyond, highest(-1);
    for (int64_t first = 0; first < count_; first += kLanes<T>) {
      points.prefetch_next_run(first);
      for (const Vec<T>& index : points.stencil(kRank - 1, first).index) {
        lowest = lesser(lowest, if_less(index, Vec<T>(0), beyond, index));
        highest = greater(highest, index);
      }
    }
    const T low = at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return lesser(a, b); }, lowest);
    const T high = at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return greater(a, b); }, highest);
    return {int64_t(low), std::max(int64_t(high) + 1, int64_t(low))};
  }

  FOVEAL_FLATTEN void plan(int64_t first, const PixelStrides& strides, bool weighs, TapBatch<T>& batch) override {
    first_ = first;
    points_.prefetch_next_run(first);
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis) stencil_.axes[axis] = points_.stencil(axis, first);
    batch.place(stencil_, points_.count(first), strides);
    if (!weighs) return;
    typename Stencil::Weights weights;
    points_.weigh(stencil_, first, -1, weights);
    batch.set_weights(weights);
  }

  FOVEAL_FLATTEN void emit_gradient(const Vec<T>* products, bool adds) override {
    points_.emit_gradient(stencil_, first_, products, adds);
  }

 private:
  using Stencil = geometry::Stencil<Vec<T>, kRank, kWidth>;

  Stencil stencil_;
  RunCoordinates<T, kRank> coordinates_;
  RunPoints<T, kRank, kWidth> points_;
  const GridSampleJob& job_;
  const Runs& runs_;
  int64_t count_ = 0, first_ = 0;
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
