// Every element has an address of its own here, so there is nothing for vectors to share.
#include "cpu/interleave.h"
#include "cpu/memory.h"
#include "cpu/regions/schedule.h"
#include "cpu/simd.h"
#include "kernels/roi_pool.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Calls `visit(lane, sample, pixel)` for some channels of one box, in the order in which they lie in memory.
template <typename Stored, typename Visit>
void for_each_choice(const ArgmaxJob& job, int64_t box, Range channels, const Visit& visit) {
  const Block samples = Block::of(job.samples, box, channels), argmax = Block::of(job.argmax, box, channels);
  const auto walk = [&]<typename Index>(Index) {
    const auto take = [&](int64_t lane, int64_t i, int64_t j) {
      visit(lane, samples.at<Stored>(lane, i, j), int64_t{argmax.at<Index>(lane, i, j)});
    };
    const bool has_lanes_inside = argmax.lane_stride == 1;
    for (int64_t outer = 0; outer < (has_lanes_inside ? 1 : samples.lanes); ++outer) {
      for (int64_t i = 0; i < samples.rows; ++i) {
        for (int64_t j = 0; j < samples.columns && !has_lanes_inside; ++j) take(outer, i, j);
        for (int64_t j = 0; j < samples.columns && has_lanes_inside; ++j) {
          for (int64_t lane = 0; lane < samples.lanes; ++lane) take(lane, i, j);
        }
      }
    }
  };
  argmax.element == Element::kInt32 ? walk(int32_t{}) : walk(int64_t{});
}

int64_t workers_for_samples(const View& samples, double more_cycles = 0) {
  return workers_for(3.0 * double(samples.size[0] * samples.size[1] * samples.size[2] * samples.size[3]) + more_cycles);
}

template <typename T, typename Stored>
void gather(const ArgmaxJob& job) {
  const Range channels{0, job.map.size[1]};
  run_tasks(job.rois.size[0], workers_for_samples(job.samples), [&](int64_t box) {
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), box);
    const Block planes = Block::of(job.map, roi.image(), channels);
    const auto blank = Stored(roi.is_finite() ? T(0) : T(NAN));
    for_each_choice<Stored>(job, box, channels, [&](int64_t lane, Stored& sample, int64_t pixel) {
      sample = pixel < 0 ? blank : planes.at<Stored>(lane, pixel / planes.columns, pixel % planes.columns);
    });
  });
}

/// A task owns some channels of one image. 16-bit types are summed in a buffer, a bounded run of pixels at a time.
template <typename T, typename Stored>
void scatter(const ArgmaxJob& job) {
  constexpr bool kIsInPlace = std::is_same_v<T, Stored>;
  constexpr int64_t kBufferElements = 1 << 19;
  const View& map = job.map;
  std::vector<Placement> placements(job.rois.size[0]);
  for (int64_t box = 0; box < job.rois.size[0]; ++box) {
    placements[box].image = geometry::Roi<T>::at(job.rois.as<T>(), box).image();
  }
  const Level level{map, 1};
  const Schedule schedule({&level, 1}, placements, /*has_every_image=*/true);
  const int64_t pixels = map.size[2] * map.size[3];
  const int64_t lanes = map.stride[1] == 1 ? 32 : std::clamp<int64_t>(map.size[1] / 8, 1, 16);
  const int64_t slabs = divide_up(map.size[1], lanes);
  const int64_t run_length = kIsInPlace ? pixels : std::min(pixels, kBufferElements / lanes);
  const int64_t workers = workers_for_samples(job.samples, double(map.size[0] * map.size[1] * pixels) / 4);

  run_workers(map.size[0] * slabs, workers, [&](TaskQueue& queue) {
    Buffer<T> buffer(kIsInPlace ? 0 : lanes * run_length);
    for (int64_t task = 0; queue.pop(task);) {
      const Range channels = Range::piece(map.size[1], lanes, task % slabs);
      Block planes = Block::of(map, task / slabs, channels);
      if (planes.columns == 1) planes.column_stride = planes.row_stride;
      planes.rows = 1;
      planes.columns = pixels;
      for (int64_t first = 0; first < pixels; first += run_length) {
        const Block target = planes.crop({0, 1}, {first, std::min(first + run_length, pixels)});
        const Block sums = kIsInPlace
                               ? target
                               : Block{buffer.data(), kElementOf<T>, target.lanes, 1, target.columns, run_length, 0, 1};
        fill_with_zeros(sums);
        for (const int64_t box : schedule.scenes()[task / slabs].boxes) {
          for_each_choice<Stored>(job, box, channels, [sums, first](int64_t lane, Stored sample, int64_t pixel) {
            if (uint64_t(pixel - first) < uint64_t(sums.columns)) sums.at<T>(lane, 0, pixel - first) += T(sample);
          });
        }
        for (int64_t lane = 0; !kIsInPlace && lane < target.lanes; ++lane) {
          deinterleave(&sums.at<T>(lane, 0, 0), 1, target.select({lane, lane + 1}));
        }
      }
    }
  });
}

}  // namespace

void run(const ArgmaxJob& job) {
  in_compute_type(job.map.element, [&]<typename T>(T) {
    in_storage_type<T>(job.map.element, [&]<typename Stored>(Stored) {
      job.scatters ? scatter<T, Stored>(job) : gather<T, Stored>(job);
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
