#include "engines/regions/cpu/direct.h"

#include <vector>

#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "engines/regions/cpu/direct_bins.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// The channels unrolled in one pass over a bin's taps. This amortises the loop overhead, which exceeds the arithmetic.
constexpr int kUnroll = 4;

struct Estimate {
  double direct_cycles = 0, sorted_cycles = 0;
  bool sums_rows = false;  // as in DirectPlan
};

template <typename T>
Estimate estimate(const LinearRegionJob& job) {
  constexpr int64_t kMaxSampledBoxes = 64;
  const View& map = job.levels[0].map;
  const auto channels = double(job.samples.size[1]), bins = double(job.samples.size[2] * job.samples.size[3]);
  const auto count = double(job.rois.size[0]), pixels = double(map.size[2]) * double(map.size[3]);
  double taps = 0, area = 0, seen = 0;
  for (int64_t box = 0; box < job.rois.size[0]; box += divide_up(job.rois.size[0], kMaxSampledBoxes), ++seen) {
    const auto roi = geometry::Roi<T>::at(job.rois.as<T>(), box);
    const auto side = [&](double length, int axis) {
      return geometry::lesser(double(map.size[axis]), std::abs(length * job.levels[0].scale));
    };
    const auto taps_along = [&](double length, int axis) {
      const double all = length / double(job.samples.size[axis]) + 1.5;
      return job.binning.sampling_ratio > 0 ? std::min(all, 2.0 * job.binning.sampling_ratio) : all;
    };
    const double height = side(roi.y2 - roi.y1, 2), width = side(roi.x2 - roi.x1, 3);
    taps += taps_along(height, 2) * taps_along(width, 3);
    area += (height + 1) * (width + Coverage::kTile);
  }
  taps /= std::max(seen, 1.0);
  const double direct = count * bins * (channels * (taps + 4) + std::ceil(channels / kUnroll) * (taps + 15));
  // For so few channels, listing the taps of a rectangle would cost more than summing it.
  const bool sums_rows = job.binning.averages_pixels && job.pass == Pass::kGather && map.stride[3] == 1 &&
                         channels <= kUnroll && taps > tuning::kTapsOfLargeBin / 4;
  if (sums_rows) return {count * bins * channels * (taps / 2 + 30), INFINITY, sums_rows};
  if (taps > tuning::kTapsOfLargeBin) return {direct, 0};

  const double slabs = std::ceil(channels / kLanes<T>), all = pixels * double(map.size[0]);
  const double covered = std::min(area / std::max(seen, 1.0) * count, all);
  if (!job.binning.is_position_sensitive) {
    return {direct, 10'000 + count * (1500 + 25 * slabs * bins) + 0.3 * covered * channels};
  }
  // In channels-last, each channel of a slab is in a different cache line, and a scatter must write every line.
  const bool is_spread = map.stride[3] != 1;
  const double moved = is_spread && job.pass == Pass::kScatter ? all : covered;
  const double per_bin = slabs * count * (taps + 100) + moved * (10 * slabs + (is_spread ? 6 : 0.5) * channels);
  return {direct, 10'000 + 500 * count + bins * per_bin};
}

/// The gather and scatter loops for a range of channels and bin rows of one box.
template <typename T, typename Stored, typename Bins>
struct DirectBins {
  explicit DirectBins(const LinearRegionJob& job)
      : channel_step(job.groups() * job.levels[0].map.stride[1]),
        bin_step(job.binning.is_position_sensitive ? job.levels[0].map.stride[1] : 0),
        row_stride(job.levels[0].map.stride[2]),
        column_stride(job.levels[0].map.stride[3]),
        columns(job.samples.size[3]),
        sample_strides{job.samples.stride[1], job.samples.stride[2], job.samples.stride[3]} {}

  /// Calls `visit.operator()<channels>(first pixel, first sample, row, column)` for each bin of a few channels.
  template <typename Visit>
  FOVEAL_INLINE void for_each_bin(const Visit& visit) const {
    const auto walk = [&]<int kChannels>(int64_t channel) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
          visit.template operator()<kChannels>(
              planes + channel * channel_step + (row * columns + column) * bin_step,
              samples + channel * sample_strides[0] + row * sample_strides[1] + column * sample_strides[2], row,
              column);
        }
      }
    };
    int64_t channel = channels.begin;
    for (; channel + kUnroll <= channels.end; channel += kUnroll) walk.template operator()<kUnroll>(channel);
    if (channel + 2 <= channels.end) walk.template operator()<2>(std::exchange(channel, channel + 2));
    if (channel < channels.end) walk.template operator()<1>(channel);
  }

  FOVEAL_FLATTEN void gather(T initial) const {
    for_each_bin([&]<int kChannels>(const Stored* plane, Stored* sample, int64_t row, int64_t column) {
      T sums[kChannels];
      std::fill_n(sums, kChannels, initial);
      box.for_each_tap(row, column, row_stride, column_stride, [&](int64_t offset, T weight) {
        for (int k = 0; k < kChannels; ++k) sums[k] += weight * T(plane[offset + k * channel_step]);
      });
      for (int k = 0; k < kChannels; ++k) sample[k * sample_strides[0]] = stored_as<Stored>(sums[k]);
    });
  }

  FOVEAL_FLATTEN void gather_by_rows(T initial) const {
    for_each_bin([&]<int kChannels>(const Stored* plane, Stored* sample, int64_t row, int64_t column) {
      for (int k = 0; k < kChannels; ++k)
        sample[k * sample_strides[0]] =
            stored_as<Stored>(initial + box.mean(plane + k * channel_step, row, column, row_stride));
    });
  }

  FOVEAL_FLATTEN void scatter() const {
    for_each_bin([&]<int kChannels>(T* plane, const T* sample, int64_t row, int64_t column) {
      T values[kChannels];
      for (int k = 0; k < kChannels; ++k) values[k] = sample[k * sample_strides[0]];
      box.for_each_tap(row, column, row_stride, column_stride, [&](int64_t offset, T weight) {
        for (int k = 0; k < kChannels; ++k) plane[offset + k * channel_step] += weight * values[k];
      });
    });
  }

  int64_t channel_step, bin_step, row_stride, column_stride, columns, sample_strides[3];
  typename Bins::Box box{};
  Range channels{}, rows{};
  Stored *planes = nullptr, *samples = nullptr;
};

/// The part of a call that one task owns.
struct TaskPart {
  enum Axis : uint8_t { kBoxes, kImages, kChannels, kRows };

  explicit TaskPart(const LinearRegionJob& job)
      : along{
            {0, job.rois.size[0]}, {0, job.levels[0].map.size[0]}, {0, job.samples.size[1]}, {0, job.samples.size[2]}} {
  }

  TaskPart part(Axis axis, int64_t parts, int64_t index) const {
    TaskPart owned = *this;
    owned.along[axis] = Range::part(along[axis].end, parts, index);
    return owned;
  }

  Range along[4];
};

/// That pays for position-sensitive inputs that exceed the cache, if the boxes touch most of their cache lines.
bool blocks_by_plane(const LinearRegionJob& job) {
  const View& map = job.levels[0].map;
  const double pixels = double(map.size[2]) * double(map.size[3]);
  return job.groups() > 1 && map.stride[3] == 1 && map.stride[1] == map.size[2] * map.size[3] &&
         takes_route(Route::kPlaneByPlane,
                     double(map.size[1]) * pixels * double(bytes_of(map.element)) > 2 * tuning::kLastLevelBytes &&
                         double(job.rois.size[0]) * tuning::kPixelsPerBoxToStream >= double(map.size[0]) * pixels);
}

/// Calls `visit(bins, box)` until the task's part is covered. Each plane sees the boxes in their order.
template <typename T, typename Stored, typename Bins, typename Visit>
FOVEAL_INLINE void for_each_piece_of(const LinearRegionJob& job, const LinearBoxes<T>& boxes, const TaskPart& owned,
                                     bool is_by_planes, const Visit& visit) {
  const View &map = job.levels[0].map, &samples = job.samples;
  const auto [own_boxes, images, channels, rows] = owned.along;
  const size_t table_bytes = is_by_planes ? tuning::kL2Bytes / 2 : tuning::kL1Bytes / 4;
  const int64_t channel_step = is_by_planes ? kUnroll : channels.size(), row_step = is_by_planes ? 1 : rows.size();
  DirectBins<T, Stored, Bins> bins{job};
  Bins table;
  std::vector<std::pair<int64_t, int64_t>> planned;  // a box, and its position in the table
  planned.reserve(64);
  for (int64_t next = own_boxes.begin; next < own_boxes.end; planned.clear(), table.clear()) {
    for (; next < own_boxes.end && table.bytes() < table_bytes; ++next) {
      if (images.contains(boxes.boxes.roi(next).image())) planned.emplace_back(next, table.append(job, boxes, next));
    }
    for (int64_t channel = channels.begin; channel < channels.end; channel += channel_step) {
      for (int64_t row = rows.begin; row < rows.end; row += row_step) {
        bins.channels = {channel, std::min(channel + channel_step, channels.end)};
        bins.rows = {row, row + row_step};
        if (planned.empty()) continue;
        // Prefetches the planes of the next bin row, in the first box's image.
        const int64_t stretch = samples.size[3] * map.stride[1];
        const int64_t next_row = row + 1 < rows.end ? channel * bins.channel_step + (row + 1) * stretch
                                                    : bins.channels.end * bins.channel_step + rows.begin * stretch;
        Prefetcher ahead[kUnroll];
        for (int k = 0; k < kUnroll && is_by_planes; ++k) {
          const int64_t image = boxes.boxes.roi(planned[0].first).image();
          if (next_row + k * bins.channel_step + stretch > map.size[1] * map.stride[1]) break;
          ahead[k] = {map.address(image * map.stride[0] + next_row + k * bins.channel_step),
                      stretch * int64_t{sizeof(Stored)}, std::ssize(planned)};
        }
        for (const auto& [box, position] : planned) {
          bins.box = table.at(position, samples.size[2], samples.size[3]);
          bins.planes = map.as<Stored>() + boxes.boxes.roi(box).image() * map.stride[0];
          bins.samples = samples.as<Stored>() + box * samples.stride[0];
          for (int k = 0; k < kUnroll && is_by_planes; ++k) ahead[k].step();
          visit(bins, box);
        }
      }
    }
  }
}

/// Parallelises over boxes, and over channels if there are too few boxes or the loops are blocked by plane.
template <typename T, typename Stored, typename Bins>
void gather(const LinearRegionJob& job, int64_t workers, bool is_by_planes, bool sums_rows) {
  const LinearBoxes<T> boxes = job.boxes<T>();
  const int64_t most_parts = is_by_planes ? divide_up(workers, divide_up(job.samples.size[1], kUnroll)) : 4 * workers;
  const int64_t parts = std::min(job.rois.size[0], most_parts), slabs = divide_up(workers, parts);
  run_tasks(parts * slabs, workers, [&](int64_t task) {
    const TaskPart owned =
        TaskPart(job).part(TaskPart::kBoxes, parts, task / slabs).part(TaskPart::kChannels, slabs, task % slabs);
    for_each_piece_of<T, Stored, Bins>(job, boxes, owned, is_by_planes, [&](const auto& bins, int64_t box) {
      if constexpr (std::is_same_v<Bins, AveragedBins<T>>) {
        if (sums_rows) return bins.gather_by_rows(boxes.initial(box));
      }
      bins.gather(boxes.initial(box));
    });
  });
}

/// Each task writes disjoint planes. The split is by image, by channel or, if position-sensitive, by bin row.
template <typename T, typename Bins>
void scatter(const LinearRegionJob& job, int64_t workers, bool is_by_planes) {
  const LinearBoxes<T> boxes = job.boxes<T>();
  const View& map = job.levels[0].map;
  clear_in_parallel(map.data, map.stored_bytes());

  const TaskPart all(job);
  const bool prefers_rows =
      job.groups() > 1 && job.samples.size[1] < kUnroll * workers && job.samples.size[2] >= workers;
  const TaskPart::Axis cut = map.size[0] >= 4 * workers ? TaskPart::kImages
                             : prefers_rows             ? TaskPart::kRows
                                                        : TaskPart::kChannels;
  const int64_t parts = std::min(all.along[cut].size(), workers);
  run_tasks(parts, workers, [&](int64_t task) {
    for_each_piece_of<T, T, Bins>(job, boxes, all.part(cut, parts, task), is_by_planes,
                                  [](const auto& bins, int64_t /*box*/) { bins.scatter(); });
  });
}

}  // namespace

template <typename T>
DirectPlan choose_direct(const LinearRegionJob& job) {
  // Only a 2D, single-level gather or scatter without directions is cheap enough to gain. A 16-bit scatter needs
  // float32 accumulators.
  const bool is_plain =
      job.levels.size() == 1 && job.rank() == 2 && job.pass != Pass::kContract && job.directions.size[0] == 0;
  if (!is_plain || (job.pass == Pass::kScatter && job.samples.element != kElementOf<T>)) return {};
  const Estimate cost = estimate<T>(job);
  if (!takes_route(Route::kDirect, cost.direct_cycles < cost.sorted_cycles)) return {};
  const double planning =
      tuning::kCyclesToPlanBin * double(job.rois.size[0]) * double(job.samples.size[2] + job.samples.size[3]);
  return {blocks_by_plane(job) ? DirectPlan::Order::kPlaneByPlane : DirectPlan::Order::kBoxByBox,
          workers_for(cost.direct_cycles + planning), cost.sums_rows};
}

template <typename T>
void run_directly(const LinearRegionJob& job, DirectPlan plan) {
  const bool is_by_planes = plan.order == DirectPlan::Order::kPlaneByPlane;
  const auto run = [&]<typename Bins>() {
    if (job.pass == Pass::kScatter) return scatter<T, Bins>(job, plan.workers, is_by_planes);
    dispatch_pixel_type<T>(job.samples.element, [&]<typename Stored>(Stored) {
      gather<T, Stored, Bins>(job, plan.workers, is_by_planes, plan.sums_rows);
    });
  };
  job.binning.averages_pixels ? run.template operator()<AveragedBins<T>>() : run.template operator()<SampledBins<T>>();
}

template DirectPlan choose_direct<float>(const LinearRegionJob&);
template void run_directly<float>(const LinearRegionJob&, DirectPlan);
template DirectPlan choose_direct<double>(const LinearRegionJob&);
template void run_directly<double>(const LinearRegionJob&, DirectPlan);

}  // namespace foveal::cpu::FOVEAL_ISA
