// The parallel loop over boxes and channels for operators that gather from RoIs.
#pragma once

#include "engines/regions/cpu/plan.h"
#include "engines/regions/cpu/slab_ring.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Calls a reader for every box, which has `bins` bins, and every channel slice. Each thread makes its own reader,
/// which has these members:
///     read(box, ChannelSlice, const Slab<T>&)
///     read(box, ChannelSlice, const Block& planes)
template <typename T, typename MakeReader>
void read_regions(std::span<const Level> levels, int64_t groups, int64_t bins, std::span<const Placement> placements,
                  const MakeReader& make_reader) {
  using From = Reading::From;
  constexpr int64_t kMaxChannelsInPlace = 256;
  const Schedule schedule(levels, placements, /*has_every_image=*/false);
  const int64_t channels = levels[0].map.size[1] / groups;
  const RegionPlan<Reading> plan = choose_gather<T>(schedule, levels, groups, bins, placements);
  run_workers(plan.tasks.count(), plan.workers, [&](TaskQueue& queue) {
    auto reader = make_reader();
    SlabRing<T> ring;
    for (int64_t number = 0; queue.pop(number);) {
      const SceneTasks::Task task = plan.tasks[number];
      const Scene& scene = schedule.scenes()[task.scene];
      const Reading& reading = plan.scenes[task.scene];
      const Range part = Range::part(std::ssize(scene.boxes), reading.parts, task.index % reading.parts);
      for (int64_t group = 0; group < groups; ++group) {
        const ChannelSlice lanes{group, Range::piece(channels, reading.width, task.index / reading.parts)};
        const View map = group_of(levels[scene.level].map, groups, group);
        const Block planes = Block::of(map, scene.image, lanes.channels);
        if (reading.from == From::kRing) ring.start(planes, reading.coverage, reading.ring_rows, reading.width);
        for (const int64_t box : scene.boxes.subspan(part.begin, part.size())) {
          const Range rows = placements[box].footprint.rows;
          if (reading.from == From::kRing && rows.size() <= reading.ring_rows) {
            reader.read(box, lanes, ring.reach(rows));
          } else if (reading.from != From::kMapInPlace) {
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
