#include "engines/points/cpu/taps/fill.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank, int kWidth>
Range find_weights_off_map(const FillTerm<T>& term, int64_t count, int last_axis, T* off_map) {
  const PointsJob& job = term.job;
  Range points{count, 0};
  for (int64_t first = 0; first < count; first += kLanes<T>) {
    geometry::Stencil<Vec<T>, kRank, kWidth> stencil;
    Vec<T> lowest(0), highest(0);
    for (int axis = 0; axis < kRank; ++axis) {
      const auto& taps = stencil.axes[axis] = job.options.stencil<kRank, kWidth>(
          load<T>(term.coordinates.along[axis] + first), Vec<T>(T(job.extent(axis))));
      lowest = lesser(lowest, lesser(taps.index[0], taps.index[kWidth - 1]));
      Vec<T> best = taps.index[0];
      for (int k = 1; k < kWidth; ++k) best = greater(best, taps.index[k]);
      highest = lesser(highest, best);
    }
    store(off_map + first, Vec<T>(0));
    if (!any_greater(Vec<T>(0), lowest)) continue;
    points = {std::min(points.begin, first), std::min(first + kLanes<T>, count)};
    const Vec<T> whole(job.order == 0 && last_axis < 0 ? 1 : 0);
    store(off_map + first, whole);
    if (!any_greater(highest, Vec<T>(-1))) continue;
    typename decltype(stencil)::Weights weights;
    const auto direction = [&](int64_t index, int axis) { return load<T>(term.directions[index].along[axis] + first); };
    stencil.weights(job.order, direction, last_axis, weights, kRank == 2 && job.is_projected);
    store(off_map + first, stencil.out_of_bounds_weight(weights, whole));
  }
  return points;
}

/// Writes each point's out-of-bounds weight, differentiated for `last_axis`. Returns a range of points outside which it
/// is zero.
template <typename T>
Range weights_off_map(const FillTerm<T>& term, int64_t count, int last_axis, T* off_map) {
  Range points{};
  term.job.with_stencil_shape([&]<int kRank, int kWidth>() {
    points = find_weights_off_map<T, kRank, kWidth>(term, count, last_axis, off_map);
  });
  return points;
}

/// Calls `visit(point, sample, fill)` for all channels of some points.
template <typename T, typename Visit>
FOVEAL_INLINE void for_each_sample(const Fill& fill, const Block& samples, Range channels, Range points,
                                   const Visit& visit) {
  for (int64_t lane = 0; lane < channels.size() && points.size() > 0; ++lane) {
    T* const row = &samples.at<T>(lane, 0, 0);
    const auto walk = [&, value = T(fill.of(channels.begin + lane))](int64_t step) __attribute__((always_inline)) {
      FOVEAL_VECTORIZE
      for (int64_t point = points.begin; point < points.end; ++point) visit(point, row[point * step], value);
    };
    samples.column_stride == 1 ? walk(1) : walk(samples.column_stride);
  }
}

}  // namespace

template <typename T>
void FillTerm<T>::gather(const Block& samples, Range channels) const {
  alignas(64) T off_map[Run::kMaxPoints];
  const Range points = weights_off_map(*this, samples.columns, -1, off_map);
  for_each_sample<T>(job.fill, samples, channels, points,
                     [&](int64_t point, T& sample, T fill) { sample += Fill::times(off_map[point], fill); });
}

template <typename T>
void FillTerm<T>::contract(const Block& samples, Range channels, RunValues<T>& gradient) const {
  alignas(64) T off_map[Run::kMaxPoints];
  for (int axis = 0; axis < job.rank() + (job.contracts_recession() ? 1 : 0); ++axis) {
    const Range points = weights_off_map(*this, samples.columns, axis, off_map);
    for_each_sample<T>(job.fill, samples, channels, points, [&](int64_t point, T sample, T fill) {
      gradient.along[axis][point] += Fill::times(off_map[point], sample * fill);
    });
  }
}

template struct FillTerm<float>;
template struct FillTerm<double>;

}  // namespace foveal::cpu::FOVEAL_ISA
