// Boxes, sorted into the order in which kernels visit them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/portable/tasks.h"
#include "engines/regions/level.h"

namespace foveal::cpu {

/// The rectangle of pixels that a box reads.
struct Footprint {
  bool empty() const { return rows.size() <= 0 || columns.size() <= 0; }

  Range rows{0, 0}, columns{0, 0};
};

/// Where a box lies, and roughly how many cycles it takes by each route.
struct Placement {
  int32_t level = 0;
  int64_t image = 0;
  Footprint footprint = {};
  int uniform_tap_count = 0;  // the x tap count if it is the same for all bins, or else 0
  float slab_cycles = 0;      // for one vector of channels, once they are interleaved
  float plane_cycles = 0;     // for one channel, read in place
};

/// A *scene* is all the boxes on one image of one level, sorted by their top rows.
struct Scene {
  /// The estimated cycles of the cheaper route.
  double cycles(int64_t channels, int64_t lanes) const;

  int32_t level = 0;
  int64_t image = 0;
  std::span<const int64_t> boxes;
  int64_t tallest = 0;     // the largest footprint height
  double slab_cycles = 0;  // with the interleaving
  double plane_cycles = 0;
};

class Schedule {
 public:
  /// With `has_every_image`, images without boxes get scenes too.
  Schedule(std::span<const Level> levels, std::span<const Placement> placements, bool has_every_image);
  Schedule(const Schedule&) = delete;

  const std::vector<Scene>& scenes() const { return scenes_; }

 private:
  std::vector<int64_t> order_;
  std::vector<Scene> scenes_;
};

/// A mask of the kTile-pixel row segments that any box touches. Only those are interleaved, so sparse boxes are cheap.
class Coverage {
 public:
  Coverage() = default;
  Coverage(const Scene& scene, std::span<const Placement> placements, int64_t width);

  /// Cuts the row into runs, and calls `visit(columns, is_covered)` for each.
  template <typename Visit>
  void for_each_run(int64_t row, const Visit& visit) const {
    if (!rows_.contains(row)) return visit(Range{0, width_}, false);
    const uint8_t* is_covered = &tiles_[(row - rows_.begin) * tiles_per_row_];
    for (int64_t begin = 0, end = 0; begin < tiles_per_row_; begin = end) {
      while (end < tiles_per_row_ && is_covered[end] == is_covered[begin]) ++end;
      visit(Range{begin * kTile, end == tiles_per_row_ ? width_ : end * kTile}, is_covered[begin] != 0);
    }
  }

  /// The rows from the first covered one to the last.
  Range rows() const { return rows_; }

  static constexpr int64_t kTile = 16;

 private:
  Range rows_{0, 0};
  int64_t width_ = 0, tiles_per_row_ = 0;
  std::vector<uint8_t> tiles_;
};

/// Maps a flat task index to a scene and a task within it.
class SceneTasks {
 public:
  struct Task {
    size_t scene;
    int64_t index;
  };

  void add_scene(int64_t tasks) { starts_.push_back(count() + tasks); }
  int64_t count() const { return starts_.back(); }
  Task operator[](int64_t number) const;

 private:
  std::vector<int64_t> starts_{0};
};

}  // namespace foveal::cpu
