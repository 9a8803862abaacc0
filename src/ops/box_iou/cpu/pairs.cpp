// SIMD lanes run along one box list, a tile at a time. Each box of the other list is broadcast against the whole tile.
#include <vector>

#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "core/portable/tasks.h"
#include "ops/box_iou/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

/// Which list to vectorise over. The output is contiguous along the second, so that is used unless it is short or the
/// boxes are paired.
int vectorized_side(const BoxIouJob& job) {
  constexpr int64_t kShort = 24;
  return job.is_paired || job.boxes[1].size[1] < std::min(job.boxes[0].size[1], kShort) ? 0 : 1;
}

template <typename Overlap, typename T>
class Pairs {
 public:
  Pairs(const BoxIouJob& job, const Overlap& overlap)
      : job_(job),
        overlap_(overlap),
        vector_side_(vectorized_side(job)),
        images_(job.boxes[0].size[0]),
        length_(job.boxes[vector_side_].size[1]),
        others_(job.is_paired ? 1 : job.boxes[1 - vector_side_].size[1]),
        tiles_(divide_up(length_, kTile)),
        workers_(workers_for(double(images_ * length_) * (10 + double(others_) * (job.is_backward ? 4 : 1)) *
                             (Overlap::kIsCostly ? 4 : 1))) {
    if (job.is_paired) return;
    const View& boxes = job.boxes[1 - vector_side_];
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
          broadcast_other(tile, other);
          T* in_place = overlaps_in_place(tile, other);
          measure(tile, in_place != nullptr ? in_place : tile.values);
          if (in_place == nullptr)
            for_each_overlap(tile, other, [&](auto& overlap, int64_t i) { overlap = tile.values[i]; });
        }
      }
    });
  }

  /// Each task owns some tiles, and private partial sums for the other list. The split depends only on the sizes, so
  /// the result does not depend on the thread count.
  void backward() const {
    constexpr int64_t kMaxParts = 16;
    const int64_t parts = std::min(tiles_, kMaxParts), per_part = job_.is_paired ? 0 : others_ * kColumns;
    std::vector<T> sums(images_ * parts * per_part);
    run_tasks(images_ * parts, workers_, [&](int64_t task) {
      Tile tile;
      const Range own = Range::part(tiles_, parts, task % parts);
      for (int64_t index = own.begin; index < own.end; ++index) {
        start(tile, task / parts, index);
        differentiate(tile, sums.data() + task * per_part);
      }
    });
    T* gradient = job_.gradients[1 - vector_side_].template as<T>();
    for (int64_t i = 0; gradient != nullptr && i < images_ * per_part; ++i) {
      gradient[i] = initial_of_box<Overlap>(other_boxes_[i / kColumns]);
      for (int64_t part = 0; part < parts; ++part)
        gradient[i] += sums[(i / per_part * parts + part) * per_part + i % per_part];
    }
  }

 private:
  static constexpr int64_t kTile = 256, kVectors = kTile / kLanes<T>;
  static constexpr int kColumns = Overlap::kColumns;
  using Boxes = typename Overlap::template Box<Vec<T>>;
  using Derivatives = Vec<T>[kColumns];

  /// The boxes of both lists, in structure-of-arrays layout. A side whose step is 0 holds one broadcast box.
  struct Tile {
    Boxes boxes[2][kVectors];
    Derivatives derivatives[2][kVectors];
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
      tile.steps[side] = job_.is_paired || side == vector_side_ ? 1 : 0;
      if (tile.steps[side] == 0) continue;
      const View& boxes = job_.boxes[side];
      const T* rows = boxes.as<T>() + image * boxes.stride[0] + tile.members.begin * boxes.stride[1];
      alignas(64) T columns[kColumns][kTile];
      for (T* column : columns) store(column + (tile.vectors - 1) * kLanes<T>, Vec<T>(NAN));
      const auto split = [&, count = tile.members.size()](int64_t row_stride, int64_t column_stride) {
        FOVEAL_VECTORIZE
        for (int64_t i = 0; i < count; ++i) {
          FOVEAL_UNROLL
          for (int column = 0; column < kColumns; ++column)
            columns[column][i] = rows[i * row_stride + column * column_stride];
        }
      };
      // Constant strides let the compiler vectorise.
      const bool is_packed = boxes.stride[1] == kColumns && boxes.stride[2] == 1;
      is_packed ? split(kColumns, 1) : split(boxes.stride[1], boxes.stride[2]);
      for (int64_t v = 0; v < tile.vectors; ++v) {
        tile.boxes[side][v] =
            box_or_nan<Overlap, Vec<T>>(overlap_, [&](int column) { return load<T>(columns[column] + v * kLanes<T>); });
      }
    }
  }

  FOVEAL_INLINE void broadcast_other(Tile& tile, int64_t other) const {
    if (!job_.is_paired)
      tile.boxes[1 - vector_side_][0] = broadcast_fields<Boxes, T>(other_boxes_[tile.image * others_ + other]);
  }

  int64_t offset_of(const Tile& tile, int64_t other) const {
    const int64_t* strides = job_.overlaps.stride;
    return tile.image * strides[0] + tile.members.begin * strides[1 + vector_side_] + other * strides[2 - vector_side_];
  }

  /// A pointer to the tile's IoUs, or null unless they are contiguous, of type T and a whole number of vectors.
  T* overlaps_in_place(const Tile& tile, int64_t other) const {
    const View& overlaps = job_.overlaps;
    const bool fits = overlaps.element == kElementOf<T> && overlaps.stride[1 + vector_side_] == 1 &&
                      tile.members.size() % kLanes<T> == 0;
    return fits ? overlaps.as<T>() + offset_of(tile, other) : nullptr;
  }

  template <typename Visit>
  FOVEAL_INLINE void for_each_overlap(const Tile& tile, int64_t other, const Visit& visit) const {
    dispatch_compute_type(job_.overlaps.element, [&]<typename Stored>(Stored) {
      Stored* first = job_.overlaps.template as<Stored>() + offset_of(tile, other);
      const int64_t stride = job_.overlaps.stride[1 + vector_side_];
      for (int64_t i = 0, count = tile.members.size(); i < count; ++i) visit(first[i * stride], i);
    });
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void measure(const Tile& tile, T* overlaps) const {
    const Overlap overlap = overlap_;
    const Boxes *a = tile.boxes[0], *b = tile.boxes[1];
    const int64_t vectors = tile.vectors, steps[2] = {tile.steps[0], tile.steps[1]};
    if constexpr (!Overlap::kIsCostly) {
      if (steps[0] == 0) {
        const Boxes one = *a;  // a copy stays in registers, where any store might change the original
        for (int64_t v = 0; v < vectors; ++v) store(overlaps + v * kLanes<T>, overlap.between(one, b[v]));
        return;
      }
    }
    for (int64_t v = 0; v < vectors; ++v, a += steps[0], b += steps[1]) {
      if constexpr (Overlap::kIsCostly) {
        if (!any_greater(Vec<T>(0), Overlap::gap(*a, *b))) {
          store(overlaps + v * kLanes<T>, initial_of_box<Overlap>(*a) + initial_of_box<Overlap>(*b));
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
        for (Vec<T>& derivative : tile.derivatives[side][v])
          derivative = tile.steps[side] == 0 ? Vec<T>(0) : initial_of_box<Overlap>(tile.boxes[side][v]);
      }
    }
    store(tile.values + (tile.vectors - 1) * kLanes<T>, Vec<T>(0));
    for (int64_t other = 0; other < others_; ++other) {
      broadcast_other(tile, other);
      const T* in_place = overlaps_in_place(tile, other);
      if (in_place == nullptr)
        for_each_overlap(tile, other, [&](auto overlap, int64_t i) { tile.values[i] = T(overlap); });
      if (!add_derivatives(tile, in_place != nullptr ? in_place : tile.values) || job_.is_paired) continue;
      for (int column = 0; column < kColumns; ++column) {
        other_sums[other * kColumns + column] +=
            reduce_add(std::exchange(tile.derivatives[1 - vector_side_][0][column], Vec<T>(0)));
      }
    }
    for (int side = 0; side < 2; ++side) {
      if (tile.steps[side] == 0 || job_.gradients[side].data == nullptr) continue;
      T* gradient = job_.gradients[side].template as<T>() + (tile.image * length_ + tile.members.begin) * kColumns;
      for (int column = 0; column < kColumns; ++column) {
        for (int64_t v = 0; v < tile.vectors; ++v)
          store(tile.values + v * kLanes<T>, tile.derivatives[side][v][column]);
        for (int64_t i = 0; i < tile.members.size(); ++i) gradient[i * kColumns + column] = tile.values[i];
      }
    }
  }

  /// Accumulates the vjp into the tile. Returns false if no pair intersects. Pairs with a non-finite box add nothing.
  __attribute__((noinline)) FOVEAL_FLATTEN bool add_derivatives(Tile& tile, const T* gradient) const {
    bool has_added = false;
    for (int64_t v = 0; v < tile.vectors; ++v) {
      const Boxes &a = tile.boxes[0][v * tile.steps[0]], &b = tile.boxes[1][v * tile.steps[1]];
      if (!any_greater(Vec<T>(0), Overlap::gap(a, b))) continue;
      has_added = true;
      Derivatives derivatives[2];
      overlap_.differentiate(a, b, derivatives[0], derivatives[1]);
      const Vec<T> factor = load<T>(gradient + v * kLanes<T>),
                   initial = initial_of_box<Overlap>(a) + initial_of_box<Overlap>(b);
      for (int side = 0; side < 2; ++side) {
        Derivatives& sums = tile.derivatives[side][v * tile.steps[side]];
        for (int column = 0; column < kColumns; ++column) {
          sums[column] = sums[column] + select_less(initial, Vec<T>(1), factor * derivatives[side][column], Vec<T>(0));
        }
      }
    }
    return has_added;
  }

  const BoxIouJob& job_;
  Overlap overlap_;
  int vector_side_;  // the list that is vectorised over
  int64_t images_, length_, others_, tiles_, workers_;
  Buffer<typename Overlap::template Box<T>> other_boxes_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const BoxIouJob& job) {
  job.measure.visit_with_penalty([&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(job.boxes[0].element, [&]<typename T>(T) {
      const Pairs<Overlap, T> pairs(job, overlap);
      job.is_backward ? pairs.backward() : pairs.forward();
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
