// How the boxes of each scene are gathered or scattered, and cut into tasks. read_regions.h and write_regions.h run it.
#pragma once

#include <algorithm>

#include "core/routes.h"
#include "engines/regions/cpu/slab.h"
#include "engines/regions/portable/schedule.h"

namespace foveal::cpu::FOVEAL_ISA {

/// How one scene is gathered.
struct Reading {
  enum class From : uint8_t { kMapInPlace, kRing, kPlanes };

  From from;
  int64_t width;
  int64_t ring_rows = 0;
  int64_t max_workers = INT64_MAX;
  int64_t parts = 1;  // the number of chunks that the boxes are split into
  Coverage coverage = {};
};

/// How one scene is scattered.
struct Writing {
  int64_t lanes;  // the channels of one task
  int64_t width;  // of its accumulator, which is planar if this is 1
  int64_t band_rows;
  Coverage coverage;
};

template <typename OfScene>
struct RegionPlan {
  std::vector<OfScene> scenes;
  SceneTasks tasks;
  int64_t workers;
};

/// Whether interleaving the pixels under the boxes pays for itself.
template <typename T>
bool prefers_slabs(const Scene& scene, int64_t channels) {
  return double(divide_up(channels, kLanes<T>)) * scene.slab_cycles < double(channels) * scene.plane_cycles;
}

template <typename T>
Reading choose_reading(const Scene& scene, const View& map, int64_t groups, int64_t bins, int64_t input_bytes) {
  int64_t width = slab_width<T>(map, groups);
  const bool is_slab = map.stride[1] == 1 && map.size[1] % width == 0 && bytes_of(map.element) == sizeof(T);
  if (is_slab && takes_route(Route::kInPlace, /*is_preferred=*/true)) return {Reading::From::kMapInPlace, width};
  // A wide ring pays only while it leaves room in the cache for the results.
  const auto fits = [&](int64_t lanes) {
    return 4 * double(scene.tallest) * double(map.size[3] * lanes * sizeof(T)) <= tuning::kLastLevelBytes;
  };
  if (map.stride[1] != 1 && !fits(width)) width = kLanes<T>;
  // Many boxes on a small map should be set up for as few slabs as possible, while the bins of one stay in L1.
  constexpr int64_t kWidest = 4 * tuning::kCacheLine / sizeof(T);
  const bool is_crowded = std::ssize(scene.boxes) >= std::max<int64_t>(map.size[2] * map.size[3] / 32, 64);
  if (is_crowded && groups == 1 && map.size[1] % kWidest == 0 && fits(kWidest) &&
      bins <= tuning::kL1Bytes / int64_t{kWidest * sizeof(T)}) {
    width = kWidest;
  }
  // The ring buffers total at most a third of the input, because the allocator may not reuse their memory in the next
  // pass. Each is capped so that two fit. A box that is taller than its ring is read from the planes.
  const int64_t budget = input_bytes / 3, row_bytes = map.size[3] * width * int64_t{sizeof(T)};
  const int64_t rows = std::min(scene.tallest, std::max(budget / 2, tuning::kNegligibleBytes) / row_bytes);
  const bool is_expanded = map.stride[2] == 0 || map.stride[3] == 0;
  if (rows == 0 || is_expanded || !takes_route(Route::kSlabs, prefers_slabs<T>(scene, map.size[1])))
    return {Reading::From::kPlanes, kLanes<T>};
  const int64_t ring_bytes = rows * row_bytes;
  return {Reading::From::kRing, width, rows, ring_bytes <= tuning::kNegligibleBytes ? INT64_MAX : budget / ring_bytes};
}

template <typename T>
RegionPlan<Reading> choose_gather(const Schedule& schedule, std::span<const Level> levels, int64_t groups, int64_t bins,
                                  std::span<const Placement> placements) {
  const int64_t channels = levels[0].map.size[1] / groups;
  double cycles = 0;
  for (const Scene& scene : schedule.scenes()) cycles += scene.cycles(channels, kLanes<T>);
  RegionPlan<Reading> plan{{}, {}, workers_for(cycles * double(groups))};
  for (const Scene& scene : schedule.scenes()) {
    const View& whole = levels[scene.level].map;
    Reading& reading =
        plan.scenes.emplace_back(choose_reading<T>(scene, group_of(whole, groups), groups, bins, whole.stored_bytes()));
    const bool has_ring = reading.from == Reading::From::kRing;
    if (has_ring) reading.coverage = Coverage(scene, placements, whole.size[3]);
    // A task takes one slab, or all channels if it reads in place. It takes all groups, because their outputs share
    // cache lines. Splitting a ring's boxes among tasks interleaves some rows twice.
    const int64_t slabs = reading.from == Reading::From::kMapInPlace ? 1 : divide_up(channels, reading.width);
    const double tasks_per_worker = has_ring ? (groups > 1 ? 1 : 2) : 8;
    const double share = scene.cycles(channels, kLanes<T>) / (cycles + 1) * tasks_per_worker * double(plan.workers);
    reading.parts = std::clamp<int64_t>(std::llround(share / double(slabs)), 1, std::ssize(scene.boxes));
    plan.tasks.add_scene(slabs * reading.parts);
    plan.workers = std::min(plan.workers, reading.max_workers);
  }
  return plan;
}

template <typename T>
RegionPlan<Writing> choose_scatter(const Schedule& schedule, std::span<const Level> levels, int64_t groups,
                                   std::span<const Placement> placements) {
  const auto cycles_of = [&](const Scene& scene) {
    const View map = group_of(levels[scene.level].map, groups);
    return scene.cycles(map.size[1], kLanes<T>) + double(map.size[1] * map.size[2] * map.size[3]) / 4;
  };
  double cycles = 0;
  for (const Scene& scene : schedule.scenes()) cycles += cycles_of(scene);
  RegionPlan<Writing> plan{{}, {}, workers_for(cycles * double(groups))};
  for (const Scene& scene : schedule.scenes()) {
    const View map = group_of(levels[scene.level].map, groups);
    const int64_t width = slab_width<T>(map, groups);
    const bool is_wide_slab = map.stride[1] == 1 && width > kLanes<T>;
    const bool interleaves = takes_route(Route::kSlabs, is_wide_slab || prefers_slabs<T>(scene, map.size[1]));
    const int64_t lanes = interleaves ? width : std::min<int64_t>(map.size[1], kLanes<T>);
    const int64_t slabs = groups * divide_up(map.size[1], lanes);
    const int64_t bands_for_cache = divide_up(map.size[2] * map.size[3] * lanes * int64_t{sizeof(T)}, tuning::kL2Bytes);
    const int64_t bands_for_threads = std::llround(cycles_of(scene) / cycles * double(plan.workers) / double(slabs));
    const int64_t band_rows = divide_up(map.size[2], std::max(bands_for_cache, bands_for_threads));
    plan.scenes.push_back({lanes, interleaves ? lanes : 1, band_rows, Coverage(scene, placements, map.size[3])});
    plan.tasks.add_scene(slabs * divide_up(map.size[2], band_rows));
  }
  return plan;
}

}  // namespace foveal::cpu::FOVEAL_ISA
