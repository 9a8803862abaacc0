#include <cmath>

#include "engines/points/cpu/sources/source.h"
#include "ops/warp/array_job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank>
class ArraySource final : public CoordinateSource<T> {
 public:
  explicit ArraySource(const ArrayJob& job) : job_(job) {}

  FOVEAL_FLATTEN void read(const Run& run, RunValues<T>& coordinates) const override {
    const View& samples = job_.points.samples;
    const int64_t columns = samples.size[kRank + 1], rows = samples.size[kRank];
    for (int axis = 0; axis < kRank; ++axis) {
      T* const to = coordinates.along[axis];
      const int own = kRank - 1 - axis;
      if (job_.coordinates.data != nullptr) {
        const int64_t step = job_.coordinates.stride[1], first = own * job_.coordinates.stride[0] + run.point * step;
        const auto read_from = [&](const auto* from) {
          step == 1 ? place(axis, to, run.count, [=](int i) { return double(from[i]); })
                    : place(axis, to, run.count, [=](int i) { return double(from[i * step]); });
        };
        job_.coordinates.element == Element::kDouble ? read_from(job_.coordinates.as<double>() + first)
                                                     : read_from(job_.coordinates.as<float>() + first);
        continue;
      }
      const double* factors = job_.matrix[own];
      int64_t line = run.point / columns;
      for (int64_t done = 0, x = run.point % columns, count = 0; done < run.count; done += count, x = 0, ++line) {
        count = std::min(run.count - done, columns - x);
        double start = factors[kRank] + double((kRank == 2 ? line : line / rows) + job_.first) * factors[0];
        if (kRank == 3) start += double(line % rows) * factors[1];
        place(axis, to + done, count,
              [=, step = factors[kRank - 1], first = int(x)](int i) { return start + double(first + i) * step; });
      }
    }
  }

  void read_direction(const Run& /*run*/, int64_t /*index*/, RunValues<T>& /*speeds*/) const override {}
  void take_gradient(const Run& /*run*/, const RunValues<T>& /*gradient*/, bool /*adds*/) const override {}

 private:
  template <typename Position>
  FOVEAL_INLINE void place(int axis, T* __restrict to, int64_t count, const Position& position) const {
    const double margin = job_.margin, last = double(job_.points.extent(axis) - 1) - 2 * margin;
    const double low = job_.cuts_off ? 0 : -INFINITY, high = job_.cuts_off ? last : INFINITY;
    const auto write = [&](const auto& finish) __attribute__((always_inline)) {
      constexpr double kOffMap = -8;
      FOVEAL_VECTORIZE
      for (int i = 0; i < int(count); ++i) {
        const double own = position(i), kept = finish(own);
        to[i] = T(((own < low) | (own > high)) ? kOffMap : kept);
      }
    };
    if (job_.points.options.width > 1) return write([=](double own) { return own + margin; });
    const geometry::Padding padding = job_.points.options.padding;
    if (padding != geometry::Padding::kReflection && padding != geometry::Padding::kMirror)
      return write([](double own) { return std::floor(own + 0.5); });
    // A tie rounds up after the reflection, and SciPy reflects nothing within a pixel beyond the last.
    const geometry::MapAxis<double> map{last + 1, padding, geometry::Units::kPixels};
    for (int i = 0; i < int(count); ++i) {
      const double own = position(i), period = map.reflections_period();
      const double rest = own > last ? std::fmod(own, period) : own;
      to[i] = T(std::floor((rest >= 0 && rest < last + 1 ? rest : map.reflect({rest, 0}).position) + 0.5));
    }
  }

  const ArrayJob& job_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const ArrayJob& job) {
  const auto sample = [&]<typename T>(T) {
    const auto with = [&](auto source) { sample_points<T>(job.points, source); };
    job.points.rank() == 2 ? with(ArraySource<T, 2>(job)) : with(ArraySource<T, 3>(job));
  };
  job.points.input.element == Element::kDouble ? sample(double{}) : sample(float{});
}

}  // namespace foveal::cpu::FOVEAL_ISA
