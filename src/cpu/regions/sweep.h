// The two ways to walk over boxes and channels, for any operator that reads maps through boxes.
//
// Vectors run across channels, so they need a *slab*: a few channels of a map, interleaved pixel by pixel. Boxes are
// visited from the top down, so only the rows in use are kept, and they stay in the cache. Where a slab would not pay
// (few boxes, few channels), the operator is handed the planes as they are.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/interleave.h"
#include "cpu/memory.h"
#include "cpu/regions/schedule.h"
#include "cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Slabs are one vector wide, or this many for maps whose channels already lie together.
inline constexpr int kWideVectors = 4;

/// A window of rows onto interleaved channels. Rows above `origin` wrap round to the end of the window.
template <typename T>
struct Slab {
  T* row(int64_t y) const { return data + (y - origin + (y < origin ? capacity : 0)) * row_stride; }

  T* data;
  int64_t row_stride, pixel_stride;
  int64_t width;  // the lanes of a pixel, with the padding
  int64_t origin = 0, capacity = 0;
};

template <typename T>
int64_t slab_width(const View& map) {
  constexpr int64_t kWide = int64_t{kWideVectors} * kLanes<T>;
  return map.stride[1] == 1 && map.size[1] % kWide == 0 ? kWide : kLanes<T>;
}

/// Calls `visit(rows)` for pieces of the rows of bins that fit the first-level cache, interleaved to `width`.
template <typename T, typename Visit>
void for_each_piece(Range rows, int64_t columns, int64_t width, const Visit& visit) {
  constexpr int64_t kElements = (16 << 10) / sizeof(T);
  const int64_t step = rows.size() * columns * width <= kElements ? rows.size() : divide_up(kElements, columns * width);
  for (int64_t row = rows.begin; row < rows.end; row += step) visit(Range{row, std::min(row + step, rows.end)});
}

/// The channels that are visited together. A map's channels may take turns in several *groups*, as they do in a
/// position-sensitive operator: channel c of group g is the map's channel c * groups + g.
struct Lanes {
  int64_t group;
  Range channels;
};

inline View group_of(View map, int64_t groups, int64_t group = 0) {
  map.data = map.address(group * map.stride[1]);
  map.size[1] /= groups;
  map.stride[1] *= groups;
  return map;
}

/// Interleaves rows just before the first box that needs them, over the rows that no later box can need.
template <typename T>
class SlabRing {
 public:
  void start(const Block& planes, const Coverage& coverage, int64_t capacity, int64_t width) {
    planes_ = planes;
    coverage_ = &coverage;
    const int64_t row_stride = planes.columns * width;
    slab_ = {memory_.reserve(capacity * row_stride), row_stride, width, width, 0, capacity};
    next_row_ = 0;
  }

  /// Calls must come in the order of their first rows.
  const Slab<T>& reach(Range rows) {
    for (next_row_ = std::max(next_row_, rows.begin); next_row_ < rows.end; ++next_row_) {
      slab_.origin = next_row_ - next_row_ % slab_.capacity;
      coverage_->for_each_run(next_row_, [&](Range columns, bool is_covered) {
        if (!is_covered) return;
        interleave(planes_.crop({next_row_, next_row_ + 1}, columns),
                   slab_.row(next_row_) + columns.begin * slab_.width, slab_.width);
      });
    }
    return slab_;
  }

 private:
  Block planes_{};
  const Coverage* coverage_ = nullptr;
  Buffer<T> memory_;
  Slab<T> slab_{};
  int64_t next_row_ = 0;
};

/// How a scene is read.
struct Reading {
  enum class Route : uint8_t { kInPlace, kRing, kPlanes };

  template <typename T>
  static Reading of(const Scene& scene, const View& map, int64_t input_bytes) {
    constexpr int64_t kNegligibleBytes = 1 << 20;
    const int64_t width = slab_width<T>(map);
    if (map.stride[1] == 1 && map.size[1] % width == 0 && bytes_of(map.element) == sizeof(T)) {
      return {Route::kInPlace, width};
    }
    // All rings together stay within the size of the input.
    const double ring_bytes = double(scene.tallest) * double(map.size[3] * width * sizeof(T));
    const auto rings = int64_t(double(std::max(input_bytes, kNegligibleBytes)) / (ring_bytes + 1));
    const bool is_expanded = map.stride[2] == 0 || map.stride[3] == 0;
    if (rings > 0 && !is_expanded && scene.prefers_slabs(map.size[1], kLanes<T>)) return {Route::kRing, width, rings};
    return {Route::kPlanes, kLanes<T>};
  }

  Route route;
  int64_t width;
  int64_t max_workers = INT64_MAX;
  int64_t parts = 1;  // that the boxes are cut into
  Coverage coverage = {};
};

/// Shows every box every channel. Each thread makes its own reader, which has these members:
///     read(box, Lanes, const Slab<T>&)
///     read(box, Lanes, const Block& planes)
template <typename T, typename MakeReader>
void read_regions(std::span<const Level> levels, int64_t groups, std::span<const Placement> placements,
                  const MakeReader& make_reader) {
  using Route = Reading::Route;
  const Schedule schedule(levels, placements, /*has_every_image=*/false);
  const int64_t channels = levels[0].map.size[1] / groups;
  double cycles = 0;
  for (const Scene& scene : schedule.scenes()) cycles += scene.cycles(channels, kLanes<T>);
  int64_t workers = workers_for(cycles * double(groups));

  std::vector<Reading> readings;
  SceneTasks tasks;
  for (const Scene& scene : schedule.scenes()) {
    const View map = group_of(levels[scene.level].map, groups);
    Reading& reading = readings.emplace_back(Reading::of<T>(scene, map, levels[scene.level].map.stored_bytes()));
    if (reading.route == Route::kRing) reading.coverage = Coverage(scene, placements, map.size[3]);
    // A task takes one slab, or in place all of them. It takes all groups, because their samples share cache
    // lines. Cutting a ring's boxes repeats some interleaving.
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
        const Lanes lanes{group, Range::piece(channels, reading.width, task.index / reading.parts)};
        const View map = group_of(levels[scene.level].map, groups, group);
        const Block planes = Block::of(map, scene.image, lanes.channels);
        if (reading.route == Route::kRing) ring.start(planes, reading.coverage, scene.tallest, reading.width);
        for (const int64_t box : scene.boxes.subspan(part.begin, part.size())) {
          if (reading.route == Route::kRing) {
            reader.read(box, lanes, ring.reach(placements[box].footprint.rows));
          } else if (reading.route == Route::kPlanes) {
            reader.read(box, lanes, planes);
          } else {
            for (int64_t first = 0; first < channels; first += reading.width) {
              const Slab<T> slab{static_cast<T*>(planes.data) + first, map.stride[2], map.stride[3], reading.width};
              reader.read(box, Lanes{group, {first, first + reading.width}}, slab);
            }
          }
        }
      }
    }
  });
}

/// A band of rows of some channels of a gradient, as sums in T. Each is rounded and written once, by flush().
template <typename T>
class Canvas {
 public:
  /// Interleaved to `width` lanes; or, with a width of 1, one plane after the other.
  void start(const Block& planes, Range band, const Coverage& coverage, int64_t width) {
    planes_ = planes;
    band_ = band;
    coverage_ = &coverage;
    layers_ = width == 1 ? planes.lanes : 1;
    const int64_t row_stride = planes.columns * width;
    slab_ = {memory_.reserve(layers_ * band.size() * row_stride), row_stride, width, width, band.begin};
    for_each_run([&](T* sums, const Block& target, bool is_covered) {
      if (is_covered) std::memset(sums, 0, target.columns * width * sizeof(T));
    });
  }

  bool is_interleaved() const { return slab_.width > 1; }
  Range band() const { return band_; }

  Slab<T> layer(int64_t index = 0) const {
    Slab<T> slab = slab_;
    slab.data += index * band_.size() * slab.row_stride;
    return slab;
  }

  void flush() const {
    for_each_run([&](const T* sums, const Block& target, bool is_covered) {
      is_covered ? deinterleave(sums, slab_.width, target) : fill_with_zeros(target);
    });
  }

 private:
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    for (int64_t index = 0; index < layers_; ++index) {
      const Block planes = is_interleaved() ? planes_ : planes_.select({index, index + 1});
      for (int64_t y = band_.begin; y < band_.end; ++y) {
        coverage_->for_each_run(y, [&](Range columns, bool is_covered) {
          visit(layer(index).row(y) + columns.begin * slab_.width, planes.crop({y, y + 1}, columns), is_covered);
        });
      }
    }
  }

  Block planes_{};
  Range band_{};
  const Coverage* coverage_ = nullptr;
  int64_t layers_ = 0;
  Buffer<T> memory_;
  Slab<T> slab_{};
};

/// How a scene is written.
struct Writing {
  int64_t lanes;  // the channels of one task
  int64_t width;  // of its canvas
  int64_t band_rows;
  Coverage coverage;
};

/// Fills the maps of `levels` with what the boxes add to them. A task owns a band of rows of some channels, so no sum
/// is shared. Each thread makes its own writer, whose write(box, Lanes, const Canvas<T>&) keeps to the band,
/// and whose prepare(box, Lanes) hears of a box a little earlier.
template <typename T, typename MakeWriter>
void write_regions(std::span<const Level> levels, int64_t groups, std::span<const Placement> placements,
                   const MakeWriter& make_writer) {
  constexpr int64_t kCanvasBytes = 512 << 10, kAhead = 4;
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
    const bool interleaves = scene.prefers_slabs(map.size[1], kLanes<T>) || slab_width<T>(map) > kLanes<T>;
    const int64_t lanes = interleaves ? slab_width<T>(map) : std::min<int64_t>(map.size[1], kLanes<T>);
    const int64_t slabs = groups * divide_up(map.size[1], lanes);
    const int64_t bands_for_cache = divide_up(map.size[2] * map.size[3] * lanes * int64_t{sizeof(T)}, kCanvasBytes);
    const int64_t bands_for_threads = std::llround(cycles_of(scene) / cycles * double(workers) / double(slabs));
    const int64_t band_rows = divide_up(map.size[2], std::max(bands_for_cache, bands_for_threads));
    writings.push_back({lanes, interleaves ? lanes : 1, band_rows, Coverage(scene, placements, map.size[3])});
    tasks.add_scene(slabs * divide_up(map.size[2], band_rows));
  }

  run_workers(tasks.count(), workers, [&](TaskQueue& queue) {
    auto writer = make_writer();
    Canvas<T> canvas;
    for (int64_t number = 0; queue.pop(number);) {
      const SceneTasks::Task task = tasks[number];
      const Scene& scene = schedule.scenes()[task.scene];
      const Writing& writing = writings[task.scene];
      const int64_t channels = levels[scene.level].map.size[1] / groups;
      const int64_t slabs = groups * divide_up(channels, writing.lanes);
      const Lanes lanes{task.index % groups, Range::piece(channels, writing.lanes, task.index % slabs / groups)};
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
        if (scene.boxes.end() - box > kAhead) writer.prepare(box[kAhead], lanes);
        if (placements[*box].footprint.rows.end > band.begin) writer.write(*box, lanes, canvas);
      }
      canvas.flush();
    }
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
