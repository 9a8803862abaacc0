// Nearly every point has the same label at all its taps, and is a copy. Only the others vote.
#include "engines/points/labels.h"

#include "engines/points/cpu/pictures/pictures.h"
#include "engines/points/cpu/taps/packed_maps.h"
#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T, int kRank>
class Labeller {
 public:
  explicit Labeller(const PointsJob& job) : job_(job), layout_(job, strides_of(job.input), job.input.element) {}

  void label(const Run& run, const RunValues<T>& coordinates, const Block& samples) {
    find_windows(coordinates, run.count);
    for (int64_t channel = 0; channel < samples.lanes; ++channel) {
      const auto* plane = static_cast<const char*>(
          job_.input.address(run.image * job_.input.stride[0] + channel * job_.input.stride[1]));
      char* to = static_cast<char*>(samples.address(channel * samples.lane_stride));
      const double fill = job_.fill.of(channel);
      dispatch_element_type(samples.element, [&]<typename Stored>(Stored) {
        using Short = std::conditional_t<sizeof(Stored) == 1, uint8_t, uint16_t>;
        using Word =
            std::conditional_t<sizeof(Stored) <= 2, Short, std::conditional_t<sizeof(Stored) == 4, uint32_t, uint64_t>>;
        const int64_t count = copy_unanimous(plane, std::bit_cast<Word>(stored_as<Stored>(fill)),
                                             reinterpret_cast<Word*>(to), samples.column_stride, run.count);
        for (int64_t i = 0; i < count; ++i) {
          reinterpret_cast<Stored*>(to)[undecided_[i] * samples.column_stride] =
              taps_at(coordinates, undecided_[i]).winner(job_, reinterpret_cast<const Stored*>(plane), fill);
        }
      });
    }
  }

 private:
  static constexpr T kOffMap = -1, kUnknown = -2;
  using Layout = WindowLayout<T, kRank, 2>;

  __attribute__((noinline)) FOVEAL_FLATTEN LabelTaps<T, kRank> taps_at(const RunValues<T>& coordinates,
                                                                       int64_t point) const {
    return {job_, {{coordinates.along[0][point], coordinates.along[1][point], coordinates.along[kRank - 1][point]}}};
  }

  /// A window that holds all of a point's taps, or else kOffMap or kUnknown in `kinds_`.
  FOVEAL_FLATTEN void find_windows(const RunValues<T>& coordinates, int64_t count) {
    const bool is_clamped =
        job_.options.padding != geometry::Padding::kZeros && job_.options.padding != geometry::Padding::kCircular;
    with_constant_options<2>(job_.options, [&](const Interpolation options) __attribute__((always_inline)) {
      for (int64_t first = 0; first < count; first += kLanes<T>) {
        Vec<T> starts[kRank], fits, misses(0), is_number;
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank; ++axis) {
          const Vec<T> extent(T(job_.extent(axis))),
              last(geometry::largest_not_above<T>(double(job_.extent(axis) - 2)));
          Vec<T> start = interior_stencil<kRank, 2>(options, load<T>(coordinates.along[axis] + first), extent).index[0];
          is_number = axis == 0 ? start >= Vec<T>(-INFINITY) : is_number & (start >= Vec<T>(-INFINITY));
          misses = misses | (start < Vec<T>(-1)) | (start >= extent);
          if (is_clamped) start = lesser(start, greater(last, Vec<T>(0)));
          const Vec<T> own = (start >= Vec<T>(0)) & (start <= (is_clamped ? extent : last));
          fits = axis == 0 ? own : fits & own;
          starts[axis] = start & own;
        }
        layout_.find_corners(starts, corners_ + first);
        store(kinds_ + first,
              Vec<T>::blendv(Vec<T>::blendv(Vec<T>(kUnknown), Vec<T>(kOffMap), misses & is_number), Vec<T>(0), fits));
      }
    });
  }

  /// Lists the other points in `undecided_`, and returns their number.
  template <typename Word>
  __attribute__((noinline)) int64_t copy_unanimous(const char* plane, Word fill, Word* to, int64_t step,
                                                   int64_t count) {
    const char* rows[2 * Layout::kRows];
    for (int i = 0; i < 2 * Layout::kRows; ++i) rows[i] = plane + layout_.to_row[i / 2] + layout_.to_column[i % 2];
    int64_t undecided = 0;
    for (int64_t point = 0; point < count; ++point) {
      const int64_t corner = corners_[point];
      const auto at = [&](int i) { return *reinterpret_cast<const Word*>(rows[i] + corner); };
      const Word label = at(0);
      Word differences = 0;
      FOVEAL_UNROLL
      for (int i = 1; i < 2 * Layout::kRows; ++i) differences |= label ^ at(i);
      const T kind = kinds_[point];
      to[point * step] = kind == 0 ? label : fill;
      undecided_[undecided] = int16_t(point);
      undecided += kind == 0 ? differences != 0 : kind == kUnknown;
    }
    return undecided;
  }

  const PointsJob& job_;
  Layout layout_;
  alignas(64) int64_t corners_[Run::kMaxPoints];
  alignas(64) T kinds_[Run::kMaxPoints];
  int16_t undecided_[Run::kMaxPoints];
};

}  // namespace

template <typename T>
void vote_on_labels(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source, NextRun next) {
  const auto label_runs = [&]<int kRank>() {
    Labeller<T, kRank> labeller(job);
    RunValues<T> coordinates;
    for (Run run{}; next(run);) {
      source.read(run, coordinates);
      coordinates.pad_last_vector(kRank, run.count);
      labeller.label(run, coordinates, runs.samples(run, {0, job.input.size[1]}));
    }
  };
  job.rank() == 2 ? label_runs.template operator()<2>() : label_runs.template operator()<3>();
}

template void vote_on_labels(const PointsJob&, const Runs&, const CoordinateSource<float>&, NextRun);
template void vote_on_labels(const PointsJob&, const Runs&, const CoordinateSource<double>&, NextRun);

}  // namespace foveal::cpu::FOVEAL_ISA
