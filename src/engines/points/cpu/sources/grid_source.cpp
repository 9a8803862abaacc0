// The points of a grid or a flow.
#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {

namespace {

template <typename T, int kRank>
class GridSource final : public CoordinateSource<T> {
 public:
  explicit GridSource(const GridJob& job) : job_(job), lines_(job.grid.size + 1, job.grid.stride + 1, kRank) {}

  void read(const Run& run, RunValues<T>& coordinates) const override {
    read_as_given(run, coordinates);
    if (std::isnan(job_.nan_coordinate)) return;
    coordinates.pad_last_vector(kRank, run.count);
    // Nearly all runs are finite, and checking that is cheaper than rewriting the coordinates.
    Vec<T> sums[kRank];
    std::fill_n(sums, kRank, Vec<T>(0));
    for (int64_t i = 0; i < run.count; i += kLanes<T>) {
      for (int axis = 0; axis < kRank; ++axis) sums[axis] = sums[axis] + load<T>(coordinates.along[axis] + i);
    }
    if (all_true(geometry::nan_unless_finite(sums, kRank) == Vec<T>(0))) return;
    for (int axis = 0; axis < kRank; ++axis) {
      for (T* at = coordinates.along[axis]; at < coordinates.along[axis] + run.count; at += kLanes<T>)
        store(at, job_.placed(load<T>(at)));
    }
  }

  void read_direction(const Run& run, int64_t index, RunValues<T>& speeds) const override {
    split(job_.directions.as<T>() + index * job_.directions.stride[0] + job_.offset_of(run.entry, run.point), run.count,
          job_.point_stride(), job_.axis_stride(), speeds, 0);
  }

  void take_gradient(const Run& run, const RunValues<T>& gradient, bool adds) const override {
    T* __restrict to = job_.grid_gradient.as<T>() + job_.offset_of(run.entry, run.point);
    const auto join = [&, count = run.count](bool to_earlier, int64_t step, int64_t stride)
                          __attribute__((always_inline)) {
                            FOVEAL_VECTORIZE
                            for (int64_t i = 0; i < count; ++i) {
                              FOVEAL_UNROLL
                              for (int axis = 0; axis < kRank; ++axis) {
                                T& sum = to[i * step + axis * stride];
                                sum = to_earlier ? sum + gradient.along[axis][i] : gradient.along[axis][i];
                              }
                            }
                          };
    if (job_.is_flow) return adds ? join(true, 1, job_.axis_stride()) : join(false, 1, job_.axis_stride());
    adds ? join(true, kRank, 1) : join(false, kRank, 1);
  }

 private:
  FOVEAL_INLINE void read_as_given(const Run& run, RunValues<T>& coordinates) const {
    const View& grid = job_.grid;
    const T* entry = grid.as<T>() + run.entry * grid.stride[0];
    const int64_t axis_stride = grid.stride[kRank + 1];
    if (job_.is_flow && lines_.step() == 1 && lines_.length() == lines_.points()) {
      return add_pixel_coordinates(run, entry + run.point, axis_stride, coordinates);
    }
    const int64_t later = run.point + 2 * (run.rows_below > 0 ? grid.size[kRank] : run.count);
    const bool is_interleaved = lines_.step() == kRank && later < lines_.length();
    coordinates.upcoming = {is_interleaved ? entry + later * kRank : nullptr};
    RunValues<T> moves;
    for (int64_t done = 0, count = 0; done < run.count; done += count) {
      const int64_t point = run.point + done;
      count = std::min(run.count - done, lines_.length() - point % lines_.length());
      split(entry + lines_.offset_of(point), count, lines_.step(), axis_stride, job_.is_flow ? moves : coordinates,
            done);
    }
    if (job_.is_flow) add_pixel_coordinates(run, moves.along[0], std::size(moves.along[0]), coordinates);
  }

  void add_pixel_coordinates(const Run& run, const T* moves, int64_t axis_stride, RunValues<T>& to) const {
    const int64_t ahead = run.rows_below > 0 ? 2 * job_.grid.size[kRank] : Run::kMaxPoints;
    const auto add = [&](int64_t first, int64_t count, const auto& pixel) __attribute__((always_inline)) {
      for (int axis = 0; axis < kRank; ++axis) {
        prefetch(moves, axis * axis_stride + first + ahead);
        const Vec<T> place = pixel.along[axis] + load<T>(moves + axis * axis_stride + first, count);
        store(to.along[axis] + first, place);
      }
    };
    for_each_output_vector<T, kRank>(job_.points.samples, run, add);
  }

  static void split(const T* __restrict from, int64_t count, int64_t step, int64_t axis_stride, RunValues<T>& to,
                    int64_t first) {
    const auto copy = [&](int64_t point_stride, int64_t stride) __attribute__((always_inline)) {
      FOVEAL_VECTORIZE
      for (int64_t i = 0; i < count; ++i) {
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank; ++axis) to.along[axis][first + i] = from[i * point_stride + axis * stride];
      }
    };
    // Constant strides let the compiler vectorise.
    if (step == 1) return copy(1, axis_stride);
    axis_stride == 1 && step == kRank ? copy(kRank, 1) : copy(step, axis_stride);
  }

  const GridJob& job_;
  PointLines lines_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const GridJob& job) {
  dispatch_compute_type(job.grid.element, [&]<typename T>(T) {
    const auto sample = [&](auto source) { sample_points<T>(job.points, source); };
    job.points.rank() == 2 ? sample(GridSource<T, 2>(job)) : sample(GridSource<T, 3>(job));
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
