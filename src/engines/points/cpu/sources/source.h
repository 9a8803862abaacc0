#pragma once

#include "core/cpu/simd.h"
#include "engines/points/cpu/sources/runs.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The interleaved coordinates of a later run, if its source has them in memory. A kernel prefetches them as it works
/// on the same points of its own run.
template <typename T>
struct Upcoming {
  FOVEAL_INLINE void prefetch(int rank, int64_t first, int count = kLanes<T>) const {
    if (coordinates == nullptr) return;
    FOVEAL_UNROLL
    for (int i = 0; i < rank * count; i += tuning::kCacheLine / sizeof(T)) cpu::prefetch(coordinates, first * rank + i);
  }

  const T* coordinates = nullptr;
};

/// One value per axis (0 is x) and point of a run. The rows are padded, so a full vector can be stored at any point,
/// and just after the last.
template <typename T>
struct alignas(64) RunValues {
  /// Pads the last vector with the first point, so that the tail lanes hold valid coordinates.
  void pad_last_vector(int axes, int64_t count) {
    for (int axis = 0; axis < axes; ++axis) store(along[axis] + count, Vec<T>(along[axis][0]));
  }

  T along[3][Run::kMaxPoints + tuning::kCacheLine / sizeof(T)];
  Upcoming<T> upcoming;
};

/// Supplies a job's coordinates, and receives their gradient. It is called once per run, from any thread.
template <typename T>
class CoordinateSource {
 public:
  virtual ~CoordinateSource() = default;

  /// Called once, before any gradient is taken, with the number of runs.
  virtual void prepare(int64_t /*runs*/) {}
  /// Asked only if the job averages.
  virtual geometry::Subsample first_subsample(int64_t /*entry*/) const { return {}; }
  /// If an entry's points are an affine map of its output pixels to the input's, that map's rows. Otherwise null.
  virtual const T* affine_matrix(int64_t /*entry*/) const { return nullptr; }
  /// In the job's units.
  virtual void read(const Run& run, RunValues<T>& coordinates) const = 0;
  /// The coordinates' derivative along the job's direction `index`.
  virtual void read_direction(const Run& run, int64_t index, RunValues<T>& speeds) const = 0;
  /// If the channels take several passes, `adds` is set after the first, and the gradient must be accumulated.
  virtual void take_gradient(const Run& run, const RunValues<T>& gradient, bool adds) const = 0;
};

/// Calls `visit(first point, points left in its row, pixel)` for each vector of a run's points. `pixel` holds their
/// output coordinates, at the run's subsample. A vector stops at the end of a row, and its tail lanes overlap the next
/// vector.
template <typename T, int kRank, typename Visit>
FOVEAL_INLINE void for_each_output_vector(const View& samples, const Run& run, const Visit& visit) {
  const int64_t columns = samples.size[kRank + 1], rows = samples.size[kRank];
  int64_t x = run.point % columns, y = run.point / columns, z = 0;
  if (kRank == 3) z = y / rows, y %= rows;
  T shift[3] = {};
  for (int axis = 0; axis < kRank && run.subsample.total() > 1; ++axis) shift[axis] = run.subsample.shift<T>(axis);
  for (int64_t first = 0; first < run.count; x = 0) {
    const int64_t end = std::min(run.count, first + columns - x);
    geometry::Triple<Vec<T>> pixel{
        {Vec<T>::arange(T(0), T(1)) + Vec<T>(T(x) + shift[0]), Vec<T>(T(y) + shift[1]), Vec<T>(T(z) + shift[2])}};
    // Unrolled by two, to shorten the dependency chain of the additions.
    for (geometry::Triple<Vec<T>> next = pixel; first < end; first += 2 * kLanes<T>) {
      visit(first, end - first, pixel);
      next.along[0] = pixel.along[0] + Vec<T>(T(kLanes<T>));
      if (first + kLanes<T> < end) visit(first + kLanes<T>, end - first - kLanes<T>, next);
      pixel.along[0] = pixel.along[0] + Vec<T>(T(2 * kLanes<T>));
    }
    first = end;
    if (++y == rows) y = 0, ++z;
  }
}

/// The engine's entry point.
template <typename T>
void sample_points(const PointsJob& job, CoordinateSource<T>& source);

}  // namespace foveal::cpu::FOVEAL_ISA
