#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/portable/tasks.h"
#include "core/routes.h"
#include "engines/suppression/cpu/box_lists.h"
#include "engines/suppression/cpu/grid.h"

namespace foveal::cpu::FOVEAL_ISA {

/// An insert-only spatial index. It finds the boxes of a class whose IoU with a query box may exceed the threshold.
template <typename Overlap, typename T>
class Neighbours {
 public:
  using Lists = BoxLists<Overlap, T>;
  using Box = typename Lists::Box;
  using Cells = typename Grid<T, Overlap::kRank>::Cells;

  /// A box, and the cells that it covers in its own tier. A box without cells is compared with all others.
  struct Place {
    Box box;
    Cells cells;
    bool has_cells;
  };

  /// `rows` is (K, kColumns), all input boxes. The tables are sized for `class_sizes`, and at most `most` insertions.
  Neighbours(const Overlap& overlap, double threshold, std::span<const T> rows, std::span<const int64_t> class_sizes,
             int64_t most)
      : overlap_(overlap), rows_(rows), threshold_(threshold), lists_(std::ssize(class_sizes) + most / 2 + 16) {
    classes_.reserve(class_sizes.size());
    const List first = lists_.make_lists(std::ssize(class_sizes));
    for (const int64_t size : class_sizes) {
      // A negative threshold is exceeded even by boxes that do not meet.
      const bool has_grid = threshold >= 0 && takes_route(Route::kGrid, std::min(size, most) > 2 * kFewBoxes);
      const int64_t buckets = std::min<int64_t>(divide_up(std::min(size, most), kBoxesPerBucket), UINT32_MAX);
      classes_.push_back({.unplaced = first + std::ssize(classes_), .buckets = has_grid ? buckets : 0});
    }
  }

  bool has_grid() const { return has_grid_; }
  bool exceeds_cache() const { return lists_.bytes() > tuning::kL2Bytes; }

  /// Computes the box's cells. It is branchless, so out-of-order execution overlaps consecutive calls.
  FOVEAL_INLINE void locate(Place& place) const {
    const Bounds bounds = Overlap::bounds(place.box);
    place.cells = grid_.cells_of(bounds, grid_.tier_of(bounds));
    place.has_cells = grid_.can_place(bounds) && place.cells.count() <= kMaxCells;
  }

  /// Prefetches the buckets that any_neighbour() reads first. Its branches keep the CPU from speculating that far
  /// ahead.
  FOVEAL_INLINE void prefetch(const Place& place, int64_t class_index) const {
    const Class& members = classes_[class_index];
    if (!members.is_on_grid() || !place.has_cells) return lists_.prefetch_first(members.unplaced);
    place.cells.any([&](uint32_t hash) { return lists_.prefetch_first(members.bucket_of(hash)), false; });
  }

  /// The first chunk of a located box's first bucket, which probably holds neighbours. It has no branch on the box.
  FOVEAL_INLINE typename Lists::Boxes first_bucket_chunk(const Place& place, int64_t class_index) const {
    const Class& members = classes_[class_index];
    return lists_.first_chunk(members.is_on_grid() ? members.bucket_of(place.cells.first_hash()) : members.unplaced);
  }

  /// Calls `visit(Lists::Boxes)` until it returns true, and returns whether it did. It sees every neighbour of the box,
  /// some more than once, and other boxes of the class too. If there is a grid, the box must have been located.
  template <typename Visit>
  FOVEAL_INLINE bool any_neighbour(const Place& place, int64_t class_index, const Visit& visit) const {
    const Class& members = classes_[class_index];
    const auto in_list = [&](List list) __attribute__((always_inline)) { return lists_.any_chunk(list, visit); };
    const auto in_bucket = [&](uint32_t hash)
                               __attribute__((always_inline)) { return in_list(members.bucket_of(hash)); };
    if (!members.is_on_grid()) return in_list(members.unplaced);
    // Search the box's own tier first, because most searches end there.
    if (place.has_cells && place.cells.any(in_bucket)) return true;
    for (const Shelf& shelf : members.shelves) {
      if (place.has_cells) {
        const Bounds bounds = Overlap::bounds(place.box);
        if (shelf.tier == place.cells.tier || !grid_.can_match(bounds, shelf.sides)) continue;
        if (const Cells cells = grid_.cells_of(bounds, shelf.tier);
            2 * cells.count() * kLanes<T> < lists_.size(shelf.all)) {
          if (cells.any(in_bucket)) return true;
          continue;
        }
      }
      if (in_list(shelf.all)) return true;
    }
    return lists_.size(members.unplaced) > 0 && in_list(members.unplaced);
  }

  /// Notes that `queries` took so many comparisons.
  void count_scans(int64_t queries, int64_t comparisons) {
    spare_comparisons_ += queries * kFewBoxes / 2 - comparisons;
  }

  FOVEAL_INLINE void add(const Place& place, int64_t class_index) {
    Class& members = classes_[class_index];
    if (members.is_on_grid()) return put_on_grid(place, members);
    lists_.add(members.unplaced, place.box);
    // In a crowd around a few objects, scans end early, and a grid would not tell the boxes apart.
    const int64_t longest = spare_comparisons_ > 0 ? 8 * kFewBoxes : kFewBoxes;
    if (members.buckets > 0 && lists_.size(members.unplaced) > longest) move_to_grid(members);
  }

 private:
  using List = typename Lists::List;
  using Bounds = geometry::Bounds<T, Overlap::kRank>;

  /// Up to this many boxes, a linear scan is as fast as a grid lookup.
  static constexpr int64_t kFewBoxes = int64_t{8} * kLanes<T>;
  /// Sets the load factor. A box covers about two cells, so most buckets then fit in one chunk.
  static constexpr int64_t kBoxesPerBucket = std::max(kLanes<T> / 2, 4);
  /// A box is listed in no more cells than this, which keeps the memory linear.
  static constexpr int kMaxCells = Overlap::kRank == 2 ? 9 : 27;

  /// The boxes of one class and one tier.
  struct Shelf {
    uint32_t tier;
    Bounds sides;  // the minimum and maximum side lengths
    List all;
  };

  struct Class {
    bool is_on_grid() const { return first_bucket >= 0; }

    /// Cells are hashed to buckets, so an empty or far-flung part of the scene costs nothing.
    FOVEAL_INLINE List bucket_of(uint32_t hash) const {
      return first_bucket + int64_t(uint64_t{hash} * uint64_t(buckets) >> 32);
    }

    List unplaced;  // boxes that are not in the grid, which is all of them while they are few
    int64_t buckets;
    List first_bucket = -1;
    std::vector<Shelf> shelves = {};
  };

  __attribute__((noinline)) void move_to_grid(Class& members) {
    if (!std::exchange(has_grid_, true)) {
      constexpr int64_t kSampleSize = 64;
      std::vector<Bounds> sample;
      for (int64_t i = 0, count = std::ssize(rows_) / Overlap::kColumns; i < count;
           i += divide_up(count, kSampleSize) | 1) {
        sample.push_back(Overlap::bounds(overlap_.from_row(&rows_[i * Overlap::kColumns])));
      }
      grid_ = {sample, overlap_.min_shared_fraction(threshold_)};
    }
    members.first_bucket = lists_.make_lists(members.buckets);
    lists_.for_each_box(std::exchange(members.unplaced, lists_.make_lists(1)), [&](const Box& box) {
      Place place{box, {}, false};
      locate(place);
      put_on_grid(place, members);
    });
  }

  __attribute__((noinline)) void put_on_grid(const Place& place, Class& members) {
    if (!place.has_cells) return lists_.add(members.unplaced, place.box);
    auto shelf = std::ranges::find(members.shelves, place.cells.tier, &Shelf::tier);
    const bool is_new = shelf == members.shelves.end();
    if (is_new) shelf = members.shelves.insert(shelf, {place.cells.tier, {}, lists_.make_lists(1)});
    for (int axis = 0; axis < Overlap::kRank; ++axis) {
      const T side = Overlap::bounds(place.box).side(axis);
      shelf->sides.low[axis] = is_new ? side : std::min(shelf->sides.low[axis], side);
      shelf->sides.high[axis] = std::max(shelf->sides.high[axis], side);
    }
    lists_.add(shelf->all, place.box);
    place.cells.any([&](uint32_t hash) { return lists_.add(members.bucket_of(hash), place.box), false; });
  }

  Overlap overlap_;
  std::span<const T> rows_;
  double threshold_;
  std::vector<Class> classes_;
  Lists lists_;
  int64_t spare_comparisons_ = 0;  // how many fewer the queries have taken than lookups in a grid would cost
  bool has_grid_ = false;
  Grid<T, Overlap::kRank> grid_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
