// The parallel loop over boxes and channels for operators that scatter into RoIs.
#pragma once

#include <algorithm>

#include "engines/regions/cpu/canvas.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The blocking with which one scene is scattered.
struct Writing {
  int64_t lanes;  // the channels of one task
  int64_t width;  // of its canvas
  int64_t band_rows;
  Coverage coverage;
};

/// Overwrites the maps of `levels` with the sum of all boxes' contributions. Each task owns a band of rows of some
/// channels, so there are no atomics. Each thread makes its own writer. Its write(box, ChannelSlice, const Canvas<T>&)
/// must stay within the band, and its prepare(box, ChannelSlice) is called a few boxes ahead, to prefetch.
template <typename T, typename MakeWriter>
void write_regions(std::span<const Level> levels, int64_t groups, std::span<const Placement> placements,
                   const MakeWriter& make_writer) {
  constexpr int64_t kPrefetchDistance = 4;
  const Schedule schedule(levels, placements, /*has_every_image=*/true);
  const auto cycles_of = [&](const Scene& scene) {
    const View map = group_of(levels[scene.level].map, groups);
    return scene.cycles(map.size[1], kLanes<T>) + double(map.size[1] * map.size[2] * map.size[3]) / 4;
  };
  double cycles = 0;
  for (const Scene& scene : schedule.scenes()) cycles += cycles_of(scene);
  const int64_t workers = workers_for(cycles * double(groups));

  std::vector<Writing> writings;
  SceneTasks tasks;
  for (const Scene& scene : schedule.scenes()) {
    const View map = group_of(levels[scene.level].map, groups);
    const int64_t width = slab_width<T>(map, groups);
    const bool interleaves = scene.prefers_slabs(map.size[1], kLanes<T>) || (map.stride[1] == 1 && width > kLanes<T>);
    const int64_t lanes = interleaves ? width : std::min<int64_t>(map.size[1], kLanes<T>);
    const int64_t slabs = groups * divide_up(map.size[1], lanes);
    const int64_t bands_for_cache = divide_up(map.size[2] * map.size[3] * lanes * int64_t{sizeof(T)}, tuning::kL2Bytes);
    const int64_t bands_for_threads = std::llround(cycles_of(scene) / cycles * double(workers) / double(slabs));
    const int64_t band_rows = divide_up(map.size[2], std::max(bands_for_cache, bands_for_threads));
    writings.push_back({lanes, interleaves ? lanes : 1, band_rows, Coverage(scene, placements, map.size[3])});
    tasks.add_scene(slabs * divide_up(map.size[2], band_rows));
  }

  for (const Level& level : levels) touch_pages(level.map.data, level.map.stored_bytes());
  run_workers(tasks.count(), workers, [&](TaskQueue& queue) {
    auto writer = make_writer();
    Canvas<T> canvas;
    for (int64_t number = 0; queue.pop(number);) {
      const SceneTasks::Task task = tasks[number];
      const Scene& scene = schedule.scenes()[task.scene];
      const Writing& writing = writings[task.scene];
      const int64_t channels = levels[scene.level].map.size[1] / groups;
      const int64_t slabs = groups * divide_up(channels, writing.lanes);
      const ChannelSlice lanes{task.index % groups, Range::piece(channels, writing.lanes, task.index % slabs / groups)};
      const View map = group_of(levels[scene.level].map, groups, lanes.group);
      const Range band = Range::piece(map.size[2], writing.band_rows, task.index / slabs);
      const Block planes = Block::of(map, scene.image, lanes.channels);
      if (band.end <= writing.coverage.rows().begin || band.begin >= writing.coverage.rows().end) {
        fill_with_zeros(planes.crop(band));
        continue;
      }
      canvas.start(planes, band, writing.coverage, writing.width);
      const auto top_of = [&](int64_t box) { return placements[box].footprint.rows.begin; };
      auto box = std::ranges::lower_bound(scene.boxes, band.begin - scene.tallest, {}, top_of);
      for (; box != scene.boxes.end() && top_of(*box) < band.end; ++box) {
        if (scene.boxes.end() - box > kPrefetchDistance) writer.prepare(box[kPrefetchDistance], lanes);
        if (placements[*box].footprint.rows.end > band.begin) writer.write(*box, lanes, canvas);
      }
      canvas.flush();
    }
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
