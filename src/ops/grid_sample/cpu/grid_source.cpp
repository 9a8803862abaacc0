// grid_sample's points are those of a tensor.
#include "core/cpu/simd.h"
#include "engines/points/cpu/source.h"
#include "ops/grid_sample/job.h"

namespace foveal::cpu::FOVEAL_ISA {

namespace {

template <typename T, int kRank>
class GridSource final : public CoordinateSource<T> {
 public:
  explicit GridSource(const GridSampleJob& job) : job_(job), lines_(job.grid.size + 1, job.grid.stride + 1, kRank) {}

  void read(const Run& run, RunValues<T>& coordinates) const override {
    const View& grid = job_.grid;
    for (int64_t done = 0, count = 0; done < run.count; done += count) {
      const int64_t point = run.first - run.image * lines_.points() + done;
      count = std::min(run.count - done, lines_.length() - point % lines_.length());
      split(grid.as<T>() + run.image * grid.stride[0] + lines_.offset_of(point), count, lines_.step(),
            grid.stride[kRank + 1], coordinates, done);
    }
  }

  void read_direction(const Run& run, int64_t index, RunValues<T>& speeds) const override {
    split(job_.directions.as<T>() + index * job_.directions.stride[0] + run.first * kRank, run.count, kRank, 1, speeds,
          0);
  }

  void take_gradient(const Run& run, const RunValues<T>& gradient, bool adds) const override {
    T* __restrict to = job_.grid_gradient.as<T>() + run.first * kRank;
    const auto join = [&, count = run.count](bool to_earlier) __attribute__((always_inline)) {
      FOVEAL_VECTORIZE
      for (int64_t i = 0; i < count; ++i) {
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank; ++axis) {
          to[i * kRank + axis] = to_earlier ? to[i * kRank + axis] + gradient.along[axis][i] : gradient.along[axis][i];
        }
      }
    };
    adds ? join(true) : join(false);
  }

 private:
  static void split(const T* __restrict from, int64_t count, int64_t step, int64_t axis_stride, RunValues<T>& to,
                    int64_t first) {
    const auto copy = [&](int64_t point_stride, int64_t stride) __attribute__((always_inline)) {
      FOVEAL_VECTORIZE
      for (int64_t i = 0; i < count; ++i) {
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank; ++axis) to.along[axis][first + i] = from[i * point_stride + axis * stride];
      }
    };
    // Constant strides let the compiler use vectors.
    axis_stride == 1 && step == kRank ? copy(kRank, 1) : copy(step, axis_stride);
  }

  const GridSampleJob& job_;
  PointLines lines_;
};

}  // namespace

template <>
void run(const GridSampleJob& job) {
  in_compute_type(job.points.input.element, [&]<typename T>(T) {
    if (job.points.rank() == 2) return sample_points(job.points, GridSource<T, 2>(job));
    sample_points(job.points, GridSource<T, 3>(job));
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
