// The parallel loop over boxes and channels for operators that gather from RoIs.
#pragma once

#include <algorithm>

#include "core/routes.h"
#include "engines/regions/cpu/slab_ring.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The route and the blocking with which one scene is gathered.
struct Reading {
  enum class Route : uint8_t { kInPlace, kRing, kPlanes };

  template <typename T>
  static Reading of(const Scene& scene, const View& map, int64_t groups, int64_t input_bytes) {
    int64_t width = slab_width<T>(map, groups);
    if (map.stride[1] == 1 && map.size[1] % width == 0 && bytes_of(map.element) == sizeof(T) &&
        takes_route("slabs", /*is_preferred=*/true)) {
      return {Route::kInPlace, width};
    }
    // A wide ring pays only while it leaves room in the cache for the results.
    const double wide_bytes = double(scene.tallest) * double(map.size[3] * width * sizeof(T));
    if (map.stride[1] != 1 && 4 * wide_bytes > tuning::kLastLevelBytes) width = kLanes<T>;
    // The ring buffers total at most a third of the input, because the allocator may not reuse their memory in the next
    // pass. Each is capped so that two fit. A box that is taller than its ring takes the planar route.
    const int64_t budget = input_bytes / 3, row_bytes = map.size[3] * width * int64_t{sizeof(T)};
    const int64_t rows = std::min(scene.tallest, std::max(budget / 2, tuning::kNegligibleBytes) / row_bytes);
    const bool is_expanded = map.stride[2] == 0 || map.stride[3] == 0;
    if (rows > 0 && !is_expanded && scene.prefers_slabs(map.size[1], kLanes<T>)) {
      const int64_t ring_bytes = rows * row_bytes;
      return {Route::kRing, width, rows, ring_bytes <= tuning::kNegligibleBytes ? INT64_MAX : budget / ring_bytes};
    }
    return {Route::kPlanes, kLanes<T>};
  }

  Route route;
  int64_t width;
  int64_t ring_rows = 0;
  int64_t max_workers = INT64_MAX;
  int64_t parts = 1;  // the number of chunks that the boxes are split into
  Coverage coverage = {};
};

/// Calls a reader for every box and channel slice. Each thread makes its own reader, which has these members:
///     read(box, ChannelSlice, const Slab<T>&)
///     read(box, ChannelSlice, const Block& planes)
template <typename T, typename MakeReader>
void read_regions(std::span<const Level> levels, int64_t groups, std::span<const Placement> placements,
                  const MakeReader& make_reader) {
  using Route = Reading::Route;
  constexpr int64_t kMaxChannelsInPlace = 256;
  const Schedule schedule(levels, placements, /*has_every_image=*/false);
  const int64_t channels = levels[0].map.size[1] / groups;
  double cycles = 0;
  for (const Scene& scene : schedule.scenes()) cycles += scene.cycles(channels, kLanes<T>);
  int64_t workers = workers_for(cycles * double(groups));

  std::vector<Reading> readings;
  SceneTasks tasks;
  for (const Scene& scene : schedule.scenes()) {
    const View map = group_of(levels[scene.level].map, groups);
    Reading& reading =
        readings.emplace_back(Reading::of<T>(scene, map, groups, levels[scene.level].map.stored_bytes()));
    if (reading.route == Route::kRing) reading.coverage = Coverage(scene, placements, map.size[3]);
    // A task takes one slab, or all channels if it reads in place. It takes all groups, because their outputs share
    // cache lines. Splitting a ring's boxes among tasks interleaves some rows twice.
    const int64_t slabs = reading.route == Route::kInPlace ? 1 : divide_up(channels, reading.width);
    const double tasks_per_worker = reading.route == Route::kRing ? (groups > 1 ? 1 : 2) : 8;
    const double share = scene.cycles(channels, kLanes<T>) / (cycles + 1) * tasks_per_worker * double(workers);
    reading.parts = std::clamp<int64_t>(std::llround(share / double(slabs)), 1, std::ssize(scene.boxes));
    tasks.add_scene(slabs * reading.parts);
    workers = std::min(workers, reading.max_workers);
  }

  run_workers(tasks.count(), workers, [&](TaskQueue& queue) {
    auto reader = make_reader();
    SlabRing<T> ring;
    for (int64_t number = 0; queue.pop(number);) {
      const SceneTasks::Task task = tasks[number];
      const Scene& scene = schedule.scenes()[task.scene];
      const Reading& reading = readings[task.scene];
      const Range part = Range::part(std::ssize(scene.boxes), reading.parts, task.index % reading.parts);
      for (int64_t group = 0; group < groups; ++group) {
        const ChannelSlice lanes{group, Range::piece(channels, reading.width, task.index / reading.parts)};
        const View map = group_of(levels[scene.level].map, groups, group);
        const Block planes = Block::of(map, scene.image, lanes.channels);
        if (reading.route == Route::kRing) ring.start(planes, reading.coverage, reading.ring_rows, reading.width);
        for (const int64_t box : scene.boxes.subspan(part.begin, part.size())) {
          const Range rows = placements[box].footprint.rows;
          if (reading.route == Route::kRing && rows.size() <= reading.ring_rows) {
            reader.read(box, lanes, ring.reach(rows));
          } else if (reading.route != Route::kInPlace) {
            for (int64_t piece = 0; piece * kLanes<T> < planes.lanes; ++piece) {
              const Range own = Range::piece(planes.lanes, kLanes<T>, piece);
              const Range of_map{lanes.channels.begin + own.begin, lanes.channels.begin + own.end};
              reader.read(box, ChannelSlice{group, of_map}, planes.select(own));
            }
          } else {
            // Takes many channels of each pixel at once, for long contiguous reads.
            const int64_t step = reading.width > kLanes<T> ? kMaxChannelsInPlace : reading.width;
            for (int64_t piece = 0; piece * step < channels; ++piece) {
              const Range own = Range::piece(channels, step, piece);
              const Slab<T> slab{static_cast<T*>(planes.data) + own.begin, map.stride[2], map.stride[3], own.size()};
              reader.read(box, ChannelSlice{group, own}, slab);
            }
          }
        }
      }
    }
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
