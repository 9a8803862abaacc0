#include <algorithm>

#include "core/cuda/collectives.h"
#include "core/cuda/variants.h"
#include "engines/suppression/cuda/candidate.h"
#include "ops/box_iou/job.h"

namespace foveal::cuda {
namespace {

template <typename Overlap, typename T>
struct PairKernel : Kernel {
  using Box = typename Overlap::template Box<T>;

  FOVEAL_PORTABLE Box box_at(const View& boxes, int64_t image, int64_t index) const {
    const T* row = boxes.as<T>() + image * boxes.stride[0] + index * boxes.stride[1];
    return box_or_nan<Overlap, T>(overlap, [&](int column) { return load(row + column * boxes.stride[2]); });
  }

  BoxIouJob job;
  Overlap overlap;
};

/// Each thread compares one box of the second list with kRows boxes of the first.
template <typename Overlap, typename T>
struct MeasurePairs : PairKernel<Overlap, T> {
  static constexpr int kRows = 4;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    const BoxIouJob& job = this->job;
    auto rest = global_thread_index<uint64_t>();
    const int64_t column = columns.take(rest), first = row_groups.take(rest) * rows, image = int64_t(rest);
    if (image >= job.overlaps.size[0]) return;
    const auto second = this->box_at(job.boxes[1], image, job.is_paired ? first : column);
    FOVEAL_DEVICE_LOOP
    for (int64_t row = first; row < geometry::lesser(first + rows, job.overlaps.size[1]); ++row) {
      const T value = this->overlap.between(this->box_at(job.boxes[0], image, row), second);
      const int64_t offset = offset_in<int64_t>(job.overlaps, image, row, column, 0);
      job.overlaps.element == Element::kDouble ? store(job.overlaps.as<double>() + offset, double(value))
                                               : store(job.overlaps.as<float>() + offset, float(value));
    }
  }

  int64_t rows;
  Axis<uint64_t> columns, row_groups;
};

/// A sub-warp group of `lanes` lanes reduces one box's gradient over a strided part of the other list.
template <typename Overlap, typename T, int kSide>
struct DifferentiatePairs : PairKernel<Overlap, T> {
  static constexpr int kColumns = Overlap::kColumns;

  FOVEAL_PORTABLE void operator()(Kernel::Shared& /*shared*/) const {
    const BoxIouJob& job = this->job;
    auto rest = global_thread_index<uint64_t>();
    const int64_t member = members.take(rest), index = boxes.take(rest);
    const bool has_work = int64_t(rest) < job.overlaps.size[0];
    const int64_t image = has_work ? int64_t(rest) : 0, others = job.is_paired ? 1 : job.boxes[1 - kSide].size[1];
    const auto own = this->box_at(job.boxes[kSide], image, index);
    T total[kColumns] = {};
    FOVEAL_DEVICE_LOOP
    for (int64_t other = member; has_work && other < others; other += int64_t(members.divider.divisor)) {
      const auto box = this->box_at(job.boxes[1 - kSide], image, job.is_paired ? index : other);
      if (!(Overlap::gap(own, box) < 0)) continue;  // also skips non-finite boxes
      T derivatives[2][kColumns];
      this->overlap.differentiate(kSide == 0 ? own : box, kSide == 0 ? box : own, derivatives[0], derivatives[1]);
      const bool is_row = kSide == 0 || job.is_paired;
      const int64_t offset = offset_in<int64_t>(job.overlaps, image, is_row ? index : other, is_row ? other : index, 0);
      const T factor = job.overlaps.element == Element::kDouble ? T(load(job.overlaps.as<double>() + offset))
                                                                : T(load(job.overlaps.as<float>() + offset));
      FOVEAL_DEVICE_UNROLL
      for (int column = 0; column < kColumns; ++column) total[column] += factor * derivatives[kSide][column];
    }
    FOVEAL_DEVICE_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const T sum = warp_sum(total[column], lanes) + initial_of_box<Overlap>(own);
      if (has_work && member % lanes == 0)
        sums.add((image * job.boxes[kSide].size[1] + index) * kColumns + column, sum);
    }
  }

  Sums sums;
  int lanes;
  Axis<uint64_t> members, boxes;  // `members` threads per box, in groups of `lanes`
};

template <int kSide, typename Overlap, typename T>
void differentiate(Device device, const PairKernel<Overlap, T>& common, const Sums& sums) {
  if (!sums.is_wanted()) return;
  constexpr int64_t kThreadsToFillGpu = 1 << 17;
  const View& own = common.job.boxes[kSide];
  const int64_t count = own.size[0] * own.size[1],
                others = common.job.is_paired ? 1 : common.job.boxes[1 - kSide].size[1];
  int64_t members = 1;
  while (4 * members <= others && count * members < kThreadsToFillGpu) members *= 2;
  launch(device, blocks_for(count * members),
         DifferentiatePairs<Overlap, T, kSide>{common, sums, int(std::min<int64_t>(members, kWarpSize)),
                                               Axis<uint64_t>(members), Axis<uint64_t>(own.size[1])});
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const BoxIouJob& job, Device device) {
  job.measure.visit_with_penalty([&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(job.boxes[0].element, [&]<typename T>(T) {
      const PairKernel<Overlap, T> common{{}, job, overlap};
      if (job.is_backward) {
        return accumulate(device, job.gradients, [&](std::span<const Sums> sums) {
          differentiate<0>(device, common, sums[0]);
          differentiate<1>(device, common, sums[1]);
        });
      }
      const int64_t* sizes = job.overlaps.size;
      const int64_t rows = job.is_paired ? 1 : MeasurePairs<Overlap, T>::kRows, groups = blocks_for(sizes[1], rows);
      launch(device, blocks_for(sizes[0] * groups * sizes[2]),
             MeasurePairs<Overlap, T>{common, rows, Axis<uint64_t>(sizes[2]), Axis<uint64_t>(groups)});
    });
  });
}

}  // namespace foveal::cuda
