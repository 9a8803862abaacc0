// The parallel loop over boxes and channels for operators that scatter into RoIs.
#pragma once

#include <algorithm>

#include "engines/regions/cpu/accumulator.h"
#include "engines/regions/cpu/plan.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Overwrites the maps of `levels` with the sum of all boxes' contributions. Each task owns a band of rows of some
/// channels, so there are no atomics. Each thread makes its own writer. Its write(box, ChannelSlice, const
/// Accumulator<T>&) must stay within the band, and its prepare(box, ChannelSlice) is called a few boxes ahead, to
/// prefetch.
template <typename T, typename MakeWriter>
void write_regions(std::span<const Level> levels, int64_t groups, std::span<const Placement> placements,
                   const MakeWriter& make_writer) {
  constexpr int64_t kPrefetchDistance = 4;
  const Schedule schedule(levels, placements, /*has_every_image=*/true);
  const RegionPlan<Writing> plan = choose_scatter<T>(schedule, levels, groups, placements);
  // In channels-last, each group has a few bytes of every cache line, so no task can clear its own quickly.
  const bool is_cleared = groups > 1 && levels[0].map.stride[3] > 1;
  for (const Level& level : levels)
    (is_cleared ? clear_in_parallel : touch_pages)(level.map.data, level.map.stored_bytes());
  run_workers(plan.tasks.count(), plan.workers, [&](TaskQueue& queue) {
    auto writer = make_writer();
    Accumulator<T> accumulator;
    for (int64_t number = 0; queue.pop(number);) {
      const SceneTasks::Task task = plan.tasks[number];
      const Scene& scene = schedule.scenes()[task.scene];
      const Writing& writing = plan.scenes[task.scene];
      const int64_t channels = levels[scene.level].map.size[1] / groups;
      const int64_t slabs = groups * divide_up(channels, writing.lanes);
      const ChannelSlice lanes{task.index % groups, Range::piece(channels, writing.lanes, task.index % slabs / groups)};
      const View map = group_of(levels[scene.level].map, groups, lanes.group);
      const Range band = Range::piece(map.size[2], writing.band_rows, task.index / slabs);
      const Block planes = Block::of(map, scene.image, lanes.channels);
      if (band.end <= writing.coverage.rows().begin || band.begin >= writing.coverage.rows().end) {
        if (!is_cleared) fill_with_zeros(planes.crop(band));
        continue;
      }
      accumulator.start(planes, band, writing.coverage, writing.width);
      const auto top_of = [&](int64_t box) { return placements[box].footprint.rows.begin; };
      auto box = std::ranges::lower_bound(scene.boxes, band.begin - scene.tallest, {}, top_of);
      for (; box != scene.boxes.end() && top_of(*box) < band.end; ++box) {
        if (scene.boxes.end() - box > kPrefetchDistance) writer.prepare(box[kPrefetchDistance], lanes);
        if (placements[*box].footprint.rows.end > band.begin) writer.write(*box, lanes, accumulator);
      }
      accumulator.flush(is_cleared);
    }
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
