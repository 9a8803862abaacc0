// Vectors run along one list of boxes, a *tile* at a time. Each box of the other list meets the whole tile.
#include <vector>

#include "core/cpu/memory.h"
#include "core/cpu/simd.h"
#include "core/cpu/tasks.h"
#include "ops/box_iou/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// The second list's overlaps lie together, so vectors run along the first only if the second is short.
int side_for_vectors(const BoxIouJob& job) {
  constexpr int64_t kShort = 24;
  return job.is_paired || job.boxes[1].size[1] < std::min(job.boxes[0].size[1], kShort) ? 0 : 1;
}

template <typename Overlap, typename T>
class Pairs {
 public:
  Pairs(const BoxIouJob& job, const Overlap& overlap)
      : job_(job),
        overlap_(overlap),
        long_(side_for_vectors(job)),
        images_(job.boxes[0].size[0]),
        length_(job.boxes[long_].size[1]),
        others_(job.is_paired ? 1 : job.boxes[1 - long_].size[1]),
        tiles_(divide_up(length_, kTile)),
        workers_(workers_for(double(images_ * length_) * (10 + double(others_) * (job.is_backward ? 4 : 1)) *
                             (Overlap::kIsCostly ? 4 : 1))) {
    if (job.is_paired) return;
    const View& boxes = job.boxes[1 - long_];
    other_boxes_.reserve(images_ * others_);
    for (int64_t i = 0; i < images_ * others_; ++i) {
      const T* row = boxes.as<T>() + i / others_ * boxes.stride[0] + i % others_ * boxes.stride[1];
      other_boxes_[i] = box_or_nan<Overlap, T>(overlap, [&](int column) { return row[column * boxes.stride[2]]; });
    }
  }

  void forward() const {
    const int64_t parts = divide_up(others_, kTile), count = images_ * parts * tiles_,
                  tasks = std::min(count, 8 * workers_);
    run_tasks(tasks, workers_, [&](int64_t task) {
      Tile tile;
      const Range own = Range::part(count, tasks, task);
      for (int64_t index = own.begin; index < own.end; ++index) {
        start(tile, index / tiles_ / parts, index % tiles_);
        const Range others = Range::piece(others_, kTile, index / tiles_ % parts);
        for (int64_t other = others.begin; other < others.end; ++other) {
          meet(tile, other);
          T* in_place = overlaps_in_place(tile, other);
          measure(tile, in_place != nullptr ? in_place : tile.values);
          if (in_place == nullptr)
            for_each_overlap(tile, other, [&](auto& overlap, int64_t i) { overlap = tile.values[i]; });
        }
      }
    });
  }

  /// A task owns some tiles, and sums of its own for the other list. Their number depends on the sizes alone.
  void backward() const {
    constexpr int64_t kMostParts = 16;
    const int64_t parts = std::min(tiles_, kMostParts), per_part = job_.is_paired ? 0 : others_ * kColumns;
    std::vector<T> sums(images_ * parts * per_part);
    run_tasks(images_ * parts, workers_, [&](int64_t task) {
      Tile tile;
      const Range own = Range::part(tiles_, parts, task % parts);
      for (int64_t index = own.begin; index < own.end; ++index) {
        start(tile, task / parts, index);
        differentiate(tile, sums.data() + task * per_part);
      }
    });
    T* gradient = job_.gradients[1 - long_].template as<T>();
    for (int64_t i = 0; gradient != nullptr && i < images_ * per_part; ++i) {
      gradient[i] = blank_of_box<Overlap>(other_boxes_[i / kColumns]);
      for (int64_t part = 0; part < parts; ++part)
        gradient[i] += sums[(i / per_part * parts + part) * per_part + i % per_part];
    }
  }

 private:
  static constexpr int64_t kTile = 256, kVectors = kTile / kLanes<T>;
  static constexpr int kColumns = Overlap::kColumns;
  using Boxes = typename Overlap::template Box<Vec<T>>;
  using Slopes = Vec<T>[kColumns];

  /// Each side has a vector of boxes for each of the tile's, or with a step of 0 one for all.
  struct Tile {
    Boxes boxes[2][kVectors];
    Slopes slopes[2][kVectors];
    alignas(64) T values[kTile];
    int64_t steps[2];
    int64_t image, vectors;
    Range members;
  };

  __attribute__((noinline)) FOVEAL_FLATTEN void start(Tile& tile, int64_t image, int64_t index) const {
    tile.image = image;
    tile.members = Range::piece(length_, kTile, index);
    tile.vectors = divide_up(tile.members.size(), kLanes<T>);
    for (int side = 0; side < 2; ++side) {
      tile.steps[side] = job_.is_paired || side == long_ ? 1 : 0;
      if (tile.steps[side] == 0) continue;
      const View& boxes = job_.boxes[side];
      const T* rows = boxes.as<T>() + image * boxes.stride[0] + tile.members.begin * boxes.stride[1];
      alignas(64) T columns[kColumns][kTile];
      for (int column = 0; column < kColumns; ++column) {
        store(columns[column] + (tile.vectors - 1) * kLanes<T>, Vec<T>(NAN));
        for (int64_t i = 0; i < tile.members.size(); ++i)
          columns[column][i] = rows[i * boxes.stride[1] + column * boxes.stride[2]];
      }
      for (int64_t v = 0; v < tile.vectors; ++v) {
        tile.boxes[side][v] =
            box_or_nan<Overlap, Vec<T>>(overlap_, [&](int column) { return load<T>(columns[column] + v * kLanes<T>); });
      }
    }
  }

  FOVEAL_INLINE void meet(Tile& tile, int64_t other) const {
    if (!job_.is_paired)
      tile.boxes[1 - long_][0] = broadcast_fields<Boxes, T>(other_boxes_[tile.image * others_ + other]);
  }

  int64_t offset_of(const Tile& tile, int64_t other) const {
    const int64_t* strides = job_.overlaps.stride;
    return tile.image * strides[0] + tile.members.begin * strides[1 + long_] + other * strides[2 - long_];
  }

  /// Null unless they are whole vectors of T.
  T* overlaps_in_place(const Tile& tile, int64_t other) const {
    const View& overlaps = job_.overlaps;
    const bool fits =
        overlaps.element == kElementOf<T> && overlaps.stride[1 + long_] == 1 && tile.members.size() % kLanes<T> == 0;
    return fits ? overlaps.as<T>() + offset_of(tile, other) : nullptr;
  }

  template <typename Visit>
  FOVEAL_INLINE void for_each_overlap(const Tile& tile, int64_t other, const Visit& visit) const {
    in_compute_type(job_.overlaps.element, [&]<typename Stored>(Stored) {
      Stored* first = job_.overlaps.template as<Stored>() + offset_of(tile, other);
      const int64_t stride = job_.overlaps.stride[1 + long_];
      for (int64_t i = 0, count = tile.members.size(); i < count; ++i) visit(first[i * stride], i);
    });
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void measure(const Tile& tile, T* overlaps) const {
    const Overlap overlap = overlap_;
    const Boxes *a = tile.boxes[0], *b = tile.boxes[1];
    const int64_t vectors = tile.vectors, steps[2] = {tile.steps[0], tile.steps[1]};
    for (int64_t v = 0; v < vectors; ++v, a += steps[0], b += steps[1]) {
      if constexpr (Overlap::kIsCostly) {
        if (!any_greater(Vec<T>(0), Overlap::gap(*a, *b))) {
          store(overlaps + v * kLanes<T>, blank_of_box<Overlap>(*a) + blank_of_box<Overlap>(*b));
          continue;
        }
      }
      store(overlaps + v * kLanes<T>, overlap.between(*a, *b));
    }
  }

  /// Writes the gradients of the tile's boxes, and adds to those of the others.
  void differentiate(Tile& tile, T* other_sums) const {
    for (int side = 0; side < 2; ++side) {
      for (int64_t v = 0; v < (tile.steps[side] == 0 ? 1 : tile.vectors); ++v) {
        for (Vec<T>& slope : tile.slopes[side][v])
          slope = tile.steps[side] == 0 ? Vec<T>(0) : blank_of_box<Overlap>(tile.boxes[side][v]);
      }
    }
    store(tile.values + (tile.vectors - 1) * kLanes<T>, Vec<T>(0));
    for (int64_t other = 0; other < others_; ++other) {
      meet(tile, other);
      const T* in_place = overlaps_in_place(tile, other);
      if (in_place == nullptr)
        for_each_overlap(tile, other, [&](auto overlap, int64_t i) { tile.values[i] = T(overlap); });
      if (!add_slopes(tile, in_place != nullptr ? in_place : tile.values) || job_.is_paired) continue;
      for (int column = 0; column < kColumns; ++column) {
        other_sums[other * kColumns + column] +=
            reduce_add(std::exchange(tile.slopes[1 - long_][0][column], Vec<T>(0)));
      }
    }
    for (int side = 0; side < 2; ++side) {
      if (tile.steps[side] == 0 || job_.gradients[side].data == nullptr) continue;
      T* gradient = job_.gradients[side].template as<T>() + (tile.image * length_ + tile.members.begin) * kColumns;
      for (int column = 0; column < kColumns; ++column) {
        for (int64_t v = 0; v < tile.vectors; ++v) store(tile.values + v * kLanes<T>, tile.slopes[side][v][column]);
        for (int64_t i = 0; i < tile.members.size(); ++i) gradient[i * kColumns + column] = tile.values[i];
      }
    }
  }

  /// Returns false if all were zero. A pair with a box that is not finite adds nothing.
  __attribute__((noinline)) FOVEAL_FLATTEN bool add_slopes(Tile& tile, const T* gradient) const {
    bool has_added = false;
    for (int64_t v = 0; v < tile.vectors; ++v) {
      const Boxes &a = tile.boxes[0][v * tile.steps[0]], &b = tile.boxes[1][v * tile.steps[1]];
      if (!any_greater(Vec<T>(0), Overlap::gap(a, b))) continue;
      has_added = true;
      Slopes slopes[2];
      overlap_.differentiate(a, b, slopes[0], slopes[1]);
      const Vec<T> factor = load<T>(gradient + v * kLanes<T>),
                   blank = blank_of_box<Overlap>(a) + blank_of_box<Overlap>(b);
      for (int side = 0; side < 2; ++side) {
        Slopes& sums = tile.slopes[side][v * tile.steps[side]];
        for (int column = 0; column < kColumns; ++column) {
          sums[column] = sums[column] + if_less(blank, Vec<T>(1), factor * slopes[side][column], Vec<T>(0));
        }
      }
    }
    return has_added;
  }

  const BoxIouJob& job_;
  Overlap overlap_;
  int long_;  // the side that vectors run along
  int64_t images_, length_, others_, tiles_, workers_;
  Buffer<typename Overlap::template Box<T>> other_boxes_;
};

}  // namespace

template <>
void run(const BoxIouJob& job) {
  job.measure.visit([&]<typename Overlap>(const Overlap& overlap) {
    in_box_type<Overlap>(job.boxes[0].element, [&]<typename T>(T) {
      const Pairs<Overlap, T> pairs(job, overlap);
      job.is_backward ? pairs.backward() : pairs.forward();
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
