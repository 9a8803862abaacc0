#include "engines/points/cpu/taps/planner.h"

#include "engines/points/cpu/taps/run_points.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank, int kWidth>
class Planner final : public PointPlanner<T> {
 public:
  Planner(const PointsJob& job, const CoordinateSource<T>& source) : points_(job, source), job_(job) {}

  void start(const Run& run) override { points_.start(run); }

  FOVEAL_FLATTEN Range outer_extent() override {
    const Vec<T> beyond(T(job_.extent(kRank - 1)));
    Vec<T> lowest = beyond, highest(-1);
    for (int64_t first = 0; first < points_.count(); first += kLanes<T>) {
      for (const Vec<T>& index : points_.stencil(kRank - 1, first).index) {
        lowest = lesser(lowest, select_less(index, Vec<T>(0), beyond, index));
        highest = greater(highest, index);
      }
    }
    const T low = reduce_min(lowest), high = reduce_max(highest);
    return {int64_t(low), std::max(int64_t(high) + 1, int64_t(low))};
  }

  FOVEAL_FLATTEN void plan(int64_t first, const PixelStrides& strides, bool weighs, TapBatch<T>* batches) override {
    first_ = first;
    for (int index = 0; index < this->kTogether && points_.count(first) > 0; ++index, first += kLanes<T>) {
      Stencil stencil;
      FOVEAL_UNROLL
      for (int axis = 0; axis < kRank; ++axis) stencil.axes[axis] = points_.stencil(axis, first);
      batches[index].place(stencil, points_.count(first), strides);
      if (weighs) {
        typename Stencil::Weights weights;
        points_.weigh(stencil, first, -1, weights);
        batches[index].set_weights(weights);
      } else {
        stencils_[index] = stencil;
      }
    }
  }

  FOVEAL_FLATTEN void find_gradient(int batch, const Vec<T>* products) override {
    points_.find_gradient(stencils_[batch], first_ + batch * kLanes<T>, products);
  }
  void add_fill(const Block& samples, Range channels) override { points_.add_fill(samples, channels); }
  void emit_gradient(const Block& samples, Range channels) override { points_.emit_gradient(samples, channels); }

 private:
  using Stencil = geometry::Stencil<Vec<T>, kRank, kWidth>;

  Stencil stencils_[PointPlanner<T>::kTogether];
  RunPoints<T, kRank, kWidth> points_;
  const PointsJob& job_;
  int64_t first_ = 0;
};

}  // namespace

template <typename T>
std::unique_ptr<PointPlanner<T>> PointPlanner<T>::make(const PointsJob& job, const CoordinateSource<T>& source) {
  std::unique_ptr<PointPlanner> planner;
  job.with_stencil_shape(
      [&]<int kRank, int kWidth>() { planner = std::make_unique<Planner<T, kRank, kWidth>>(job, source); });
  return planner;
}

template class PointPlanner<float>;
template class PointPlanner<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
