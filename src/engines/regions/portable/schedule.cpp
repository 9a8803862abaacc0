#include "engines/regions/portable/schedule.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/portable/tuning.h"

namespace foveal::cpu {
namespace {

Scene scene_of(int32_t level, int64_t image, const View& map, std::span<const int64_t> boxes,
               std::span<const Placement> placements) {
  Scene scene{.level = level, .image = image, .boxes = boxes};
  double covered = 0;
  for (const int64_t box : boxes) {
    const Placement& placement = placements[box];
    const Footprint& footprint = placement.footprint;
    scene.tallest = std::max(scene.tallest, footprint.rows.size());
    scene.slab_cycles += placement.slab_cycles;
    scene.plane_cycles += placement.plane_cycles;
    covered += double(footprint.rows.size()) * double(footprint.columns.size() + Coverage::kTile);
  }
  scene.slab_cycles += tuning::kCyclesToInterleavePixel * std::min(covered, double(map.size[2]) * double(map.size[3]));
  return scene;
}

}  // namespace

double Scene::cycles(int64_t channels, int64_t lanes) const {
  return std::min(double(divide_up(channels, lanes)) * slab_cycles, double(channels) * plane_cycles);
}

Schedule::Schedule(std::span<const Level> levels, std::span<const Placement> placements, bool has_every_image)
    : order_(placements.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int64_t box) {
    return std::tuple(placements[box].level, placements[box].image, placements[box].footprint.rows.begin, box);
  });

  auto next = order_.begin();
  for (int32_t level = 0; level < std::ssize(levels); ++level) {
    const View& map = levels[level].map;
    for (int64_t image = 0; image < map.size[0]; ++image) {
      if (!has_every_image) {
        if (next == order_.end() || placements[*next].level != level) break;
        image = placements[*next].image;
      }
      const auto end = std::find_if(next, order_.end(), [&](int64_t box) {
        return placements[box].level != level || placements[box].image != image;
      });
      scenes_.push_back(scene_of(level, image, map, {next, end}, placements));
      next = end;
    }
    while (next != order_.end() && placements[*next].level == level) ++next;  // the boxes of a skipped level
  }
}

Coverage::Coverage(const Scene& scene, std::span<const Placement> placements, int64_t width)
    : width_(width), tiles_per_row_(divide_up(width, kTile)) {
  for (const int64_t box : scene.boxes) {
    const Footprint& footprint = placements[box].footprint;
    if (footprint.empty()) continue;
    if (rows_.size() == 0) rows_.begin = footprint.rows.begin;
    rows_.end = std::max(rows_.end, footprint.rows.end);
    tiles_.resize(rows_.size() * tiles_per_row_);
    const Range tiles{footprint.columns.begin / kTile, divide_up(footprint.columns.end, kTile)};
    for (int64_t row = footprint.rows.begin; row < footprint.rows.end; ++row) {
      std::fill_n(&tiles_[(row - rows_.begin) * tiles_per_row_ + tiles.begin], tiles.size(), 1);
    }
  }
}

SceneTasks::Task SceneTasks::operator[](int64_t number) const {
  const size_t scene = std::ranges::upper_bound(starts_, number) - starts_.begin() - 1;
  return {scene, number - starts_[scene]};
}

}  // namespace foveal::cpu
