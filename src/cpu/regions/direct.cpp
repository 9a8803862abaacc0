#include "cpu/regions/direct.h"

#include <cstring>

#include "cpu/regions/tap_plan.h"
#include "cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Channels that share one walk over a bin's taps, whose short loops cost more than their arithmetic.
constexpr int kTogether = 4;

struct Estimate {
  double direct_cycles = 0, sweep_cycles = 0;
};

template <typename T>
Estimate estimate(const LinearRegionJob& job) {
  constexpr int64_t kMostBoxesSeen = 64;
  constexpr double kLargeBin = 100;  // in taps. From here on, the sweep's vectors along rows are worth more.
  const View& map = job.levels[0].map;
  const auto channels = double(job.samples.size[1]), bins = double(job.samples.size[2] * job.samples.size[3]);
  const auto count = double(job.rois.size[0]), pixels = double(map.size[2]) * double(map.size[3]);
  double taps = 0, area = 0, seen = 0;
  for (int64_t box = 0; box < job.rois.size[0]; box += divide_up(job.rois.size[0], kMostBoxesSeen), ++seen) {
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
  const double direct = count * bins * (channels * (taps + 4) + std::ceil(channels / kTogether) * (taps + 15));
  if (taps > kLargeBin) return {direct, 0};

  const double slabs = std::ceil(channels / kLanes<T>), all = pixels * double(map.size[0]);
  const double covered = std::min(area / std::max(seen, 1.0) * count, all);
  if (!job.binning.is_position_sensitive) {
    return {direct, 10'000 + count * (1500 + 25 * slabs * bins) + 0.3 * covered * channels};
  }
  // Channels-last gives a slab no two channels in one cache line, and a scatter has to write all of them.
  const bool is_spread = map.stride[3] != 1;
  const double moved = is_spread && job.pass == Pass::kScatter ? all : covered;
  const double per_bin = slabs * count * (taps + 100) + moved * (10 * slabs + (is_spread ? 6 : 0.5) * channels);
  return {direct, 10'000 + 500 * count + bins * per_bin};
}

/// Some channels and rows of bins of one box, and the planes that they read.
template <typename T, typename Stored>
struct Portion {
  /// Calls `visit.operator()<channels>(first pixel, first sample, row, column)` for each bin of a few channels.
  template <typename Visit>
  FOVEAL_INLINE void for_each_bin(const Visit& visit) const {
    const auto walk = [&]<int kChannels>(int64_t channel) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t column = 0; column < taps.columns; ++column) {
          visit.template operator()<kChannels>(
              planes + channel * channel_step + (row * taps.columns + column) * bin_step,
              samples + channel * sample_strides[0] + row * sample_strides[1] + column * sample_strides[2], row,
              column);
        }
      }
    };
    int64_t channel = channels.begin;
    for (; channel + kTogether <= channels.end; channel += kTogether) walk.template operator()<kTogether>(channel);
    if (channel + 2 <= channels.end) walk.template operator()<2>(std::exchange(channel, channel + 2));
    if (channel < channels.end) walk.template operator()<1>(channel);
  }

  FOVEAL_INLINE void gather(T blank) const {
    for_each_bin([&]<int kChannels>(const Stored* plane, Stored* sample, int64_t row, int64_t column) {
      T sums[kChannels];
      std::fill_n(sums, kChannels, blank);
      for (const Tap<T> y : taps.y()[row]) {
        for (const Tap<T> x : taps.x()[column]) {
          const Stored* pixel = plane + y.index * row_stride + x.index * column_stride;
          for (int k = 0; k < kChannels; ++k) sums[k] += y.weight * x.weight * T(pixel[k * channel_step]);
        }
      }
      for (int k = 0; k < kChannels; ++k) sample[k * sample_strides[0]] = Stored(sums[k]);
    });
  }

  FOVEAL_INLINE void scatter() const {
    for_each_bin([&]<int kChannels>(T* plane, const T* sample, int64_t row, int64_t column) {
      T values[kChannels];
      for (int k = 0; k < kChannels; ++k) values[k] = sample[k * sample_strides[0]];
      for (const Tap<T> y : taps.y()[row]) {
        for (const Tap<T> x : taps.x()[column]) {
          T* pixel = plane + y.index * row_stride + x.index * column_stride;
          for (int k = 0; k < kChannels; ++k) pixel[k * channel_step] += y.weight * x.weight * values[k];
        }
      }
    });
  }

  BoxTaps<T> taps;
  Range channels, rows;
  Stored* planes;
  int64_t channel_step, bin_step, row_stride, column_stride;
  Stored* samples;
  int64_t sample_strides[3];
};

template <typename T, typename Stored>
FOVEAL_INLINE Portion<T, Stored> portion_of(const LinearRegionJob& job, const LinearBoxes<T>& boxes, int64_t box,
                                            Range channels, Range rows, TapTable<T>& table) {
  const View &map = job.levels[0].map, &samples = job.samples;
  table.truncate(0);
  append_taps(job, boxes, box, table);
  return {table.at(0, samples.size[2], samples.size[3]),
          channels,
          rows,
          map.as<Stored>() + boxes.boxes.roi(box).image() * map.stride[0],
          job.groups() * map.stride[1],
          job.binning.is_position_sensitive ? map.stride[1] : 0,
          map.stride[2],
          map.stride[3],
          samples.as<Stored>() + box * samples.stride[0],
          {samples.stride[1], samples.stride[2], samples.stride[3]}};
}

/// Tasks own boxes, or if those are too few, their channels.
template <typename T, typename Stored>
void gather(const LinearRegionJob& job, int64_t workers) {
  const LinearBoxes<T> boxes = job.boxes<T>();
  const int64_t count = job.rois.size[0], parts = std::min(count, 4 * workers), slabs = divide_up(workers, parts);
  run_workers(parts * slabs, workers, [&](TaskQueue& queue) {
    TapTable<T> table;
    for (int64_t task = 0; queue.pop(task);) {
      const Range own = Range::part(count, parts, task / slabs);
      const Range channels = Range::part(job.samples.size[1], slabs, task % slabs);
      for (int64_t box = own.begin; box < own.end; ++box) {
        portion_of<T, Stored>(job, boxes, box, channels, {0, job.samples.size[2]}, table).gather(boxes.blank(box));
      }
    }
  });
}

/// Tasks own planes: those of some images, some channels or, if each bin has its own, some rows of bins.
template <typename T>
void scatter(const LinearRegionJob& job, int64_t workers) {
  const LinearBoxes<T> boxes = job.boxes<T>();
  const View& map = job.levels[0].map;
  const int64_t elements = map.stored_bytes() / int64_t{sizeof(T)}, fillers = workers_for(double(elements) / 4);
  run_tasks(fillers, fillers, [&](int64_t task) {
    const Range part = Range::part(elements, fillers, task);
    std::memset(map.as<T>() + part.begin, 0, part.size() * sizeof(T));
  });

  const int64_t sizes[] = {map.size[0], job.samples.size[1], job.samples.size[2]};
  int cut = sizes[0] >= 4 * workers ? 0 : 1;
  if (cut == 1 && sizes[1] < kTogether * workers && job.groups() > 1 && sizes[2] >= workers) cut = 2;
  const int64_t parts = std::min(sizes[cut], workers);
  run_tasks(parts, workers, [&](int64_t task) {
    const auto own = [&](int axis) {
      return axis == cut ? Range::part(sizes[axis], parts, task) : Range{0, sizes[axis]};
    };
    const Range images = own(0), channels = own(1), rows = own(2);
    TapTable<T> table;
    for (int64_t box = 0; box < job.rois.size[0]; ++box) {
      if (!images.contains(boxes.boxes.roi(box).image())) continue;
      portion_of<T, T>(job, boxes, box, channels, rows, table).scatter();
    }
  });
}

}  // namespace

template <typename T>
bool try_directly(const LinearRegionJob& job) {
  // Only the plain passes are short enough to gain, and only the sweep sums 16-bit gradients in float32.
  const bool is_plain = job.levels.size() == 1 && job.pass != Pass::kContract && job.directions.size[0] == 0;
  if (!is_plain || (job.pass == Pass::kScatter && job.samples.element != kElementOf<T>)) return false;
  const Estimate cost = estimate<T>(job);
  if (cost.direct_cycles >= cost.sweep_cycles) return false;
  const double planning = 40 * double(job.rois.size[0]) * double(job.samples.size[2] + job.samples.size[3]);
  const int64_t workers = workers_for(cost.direct_cycles + planning);
  if (job.pass == Pass::kScatter) {
    scatter<T>(job, workers);
  } else {
    in_storage_type<T>(job.samples.element, [&]<typename Stored>(Stored) { gather<T, Stored>(job, workers); });
  }
  return true;
}

template bool try_directly<float>(const LinearRegionJob&);
template bool try_directly<double>(const LinearRegionJob&);

}  // namespace foveal::cpu::FOVEAL_ISA
