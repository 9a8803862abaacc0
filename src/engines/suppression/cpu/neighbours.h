#pragma once

#include <algorithm>
#include <vector>

#include "core/cpu/tasks.h"
#include "core/routes.h"
#include "engines/suppression/cpu/box_lists.h"
#include "engines/suppression/cpu/grid.h"
#include "engines/suppression/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A growing set of boxes in classes, which finds those of a class that may overlap a box by more than the threshold.
template <typename Overlap, typename T>
class Neighbours {
 public:
  using Lists = BoxLists<Overlap, T>;
  using Box = typename Lists::Box;

  Neighbours(const SuppressionJob<Overlap>& job, const std::vector<int64_t>& class_sizes)
      : classes_(lay_out_buckets(job, class_sizes)),
        buckets_(classes_.back().first_bucket + classes_.back().buckets),
        lists_(std::ssize(classes_) + 2 * std::ssize(buckets_) + job.max_output / kLanes<T> + 1) {
    if (buckets_.empty()) return;
    constexpr int64_t kSampleSize = 64;
    std::vector<Bounds<T>> sample;
    for (int64_t i = 0, count = job.boxes.size[0]; i < count; i += divide_up(count, kSampleSize) | 1) {
      sample.push_back(Overlap::bounds(Overlap::from_row(job.boxes.template as<T>() + i * Overlap::kColumns)));
    }
    grid_ = Grid<T>(sample, Overlap::least_shared(job.threshold));
  }

  bool exceeds_cache() const { return lists_.bytes() > 2 * tuning::kSecondLevelBytes; }

  /// Asks for what any_near() will read first. Its own branches keep the processor from looking that far ahead.
  FOVEAL_INLINE void prepare(const Box& box, int64_t class_index) const {
    const Class& members = classes_[class_index];
    if (members.shelves.empty()) return lists_.prefetch_head(members.unplaced);
    const Bounds<T> bounds = Overlap::bounds(box);
    const Tier tier = grid_.tier_of(bounds.x2 - bounds.x1, bounds.y2 - bounds.y1);
    const Cells cells = grid_.cells_of(bounds, tier);
    for (const int32_t y : {cells.top, cells.bottom}) {
      for (const int32_t x : {cells.left, cells.right}) lists_.prefetch_head(buckets_[members.bucket_of(tier, x, y)]);
    }
  }

  /// Calls `visit(Lists::Boxes)` until it returns true, and returns whether it did. It sees every neighbour of the box,
  /// some more than once, and other boxes of the class too.
  template <typename Visit>
  FOVEAL_INLINE bool any_near(const Box& box, int64_t class_index, const Visit& visit) {
    const Class& members = classes_[class_index];
    const auto in_list = [&](const List& list) __attribute__((always_inline)) { return lists_.any_chunk(list, visit); };
    if (in_list(members.unplaced)) return true;
    if (members.shelves.empty()) return false;
    const Bounds<T> bounds = Overlap::bounds(box);
    const T width = bounds.x2 - bounds.x1, height = bounds.y2 - bounds.y1;
    // The box's own tier comes first, because that is where a search mostly ends.
    const Tier own = grid_.tier_of(width, height);
    const Cells own_cells = grid_.cells_of(bounds, own);
    if (!Grid<T>::can_place(bounds) || own_cells.count() > kMostCells)
      return std::ranges::any_of(members.shelves, in_list, &Shelf::all);
    if (any_bucket(members, own, own_cells, in_list)) return true;
    for (const Shelf& shelf : members.shelves) {
      if (shelf.tier == own || !grid_.can_match(width, shelf.least[0], shelf.most[0]) ||
          !grid_.can_match(height, shelf.least[1], shelf.most[1])) {
        continue;
      }
      const Cells cells = grid_.cells_of(bounds, shelf.tier);
      const bool has_few_cells = 2 * cells.count() * kLanes<T> < shelf.all.size;
      if (has_few_cells ? any_bucket(members, shelf.tier, cells, in_list) : in_list(shelf.all)) return true;
    }
    return false;
  }

  FOVEAL_INLINE void add(const Box& box, int64_t class_index) {
    Class& members = classes_[class_index];
    if (members.is_on_grid) return place(box, members);
    lists_.add(members.unplaced, box);
    if (members.buckets == 0 || members.unplaced.size <= kFewBoxes) return;
    members.is_on_grid = true;
    for (const Box& earlier : lists_.contents(std::exchange(members.unplaced, {}))) place(earlier, members);
  }

 private:
  using List = typename Lists::List;
  using Tier = typename Grid<T>::Tier;
  using Cells = typename Grid<T>::Cells;

  /// Up to this many boxes, going through all is as fast as looking up the near ones.
  static constexpr int64_t kFewBoxes = int64_t{8} * kLanes<T>;
  /// A box is listed in no more cells than this, which keeps the memory linear.
  static constexpr int64_t kMostCells = 9;

  /// The boxes of one class and one tier.
  struct Shelf {
    Tier tier;
    T least[2], most[2];  // of their widths and their heights
    List all = {};
  };

  struct Class {
    /// Cells are hashed to buckets, so an empty or far-flung part of the scene costs nothing.
    FOVEAL_INLINE int64_t bucket_of(Tier tier, int32_t x, int32_t y) const {
      // The first two factors spread a rectangle of cells evenly.
      const uint32_t hash =
          uint32_t(x) * 0xC13FA9A9U + uint32_t(y) * 0x91E10DA5U + uint32_t(16 * tier.y + tier.x) * 0x9E3779B9U;
      return first_bucket + int64_t(uint64_t{hash} * uint64_t(buckets) >> 32);
    }

    List unplaced = {};  // those that are on no shelf: all of them while they are few
    std::vector<Shelf> shelves = {};
    bool is_on_grid = false;
    int64_t first_bucket, buckets;
  };

  static std::vector<Class> lay_out_buckets(const SuppressionJob<Overlap>& job,
                                            const std::vector<int64_t>& class_sizes) {
    std::vector<Class> classes;
    int64_t first_bucket = 0;
    for (const int64_t size : class_sizes) {
      const int64_t most = std::min(size, job.max_output);
      // A negative threshold is exceeded even by boxes that do not meet.
      const bool has_grid = job.threshold >= 0 && takes_route("grid", most > 2 * kFewBoxes);
      const int64_t buckets = has_grid ? std::min<int64_t>(divide_up(most, 8), UINT32_MAX) : 0;
      classes.push_back({.first_bucket = std::exchange(first_bucket, first_bucket + buckets), .buckets = buckets});
    }
    return classes;
  }

  void place(const Box& box, Class& members) {
    const Bounds<T> bounds = Overlap::bounds(box);
    const T size[2] = {bounds.x2 - bounds.x1, bounds.y2 - bounds.y1};
    const Tier tier = grid_.tier_of(size[0], size[1]);
    const Cells cells = grid_.cells_of(bounds, tier);
    if (!Grid<T>::can_place(bounds) || cells.count() > kMostCells) return lists_.add(members.unplaced, box);

    auto shelf = std::ranges::find(members.shelves, tier, &Shelf::tier);
    if (shelf == members.shelves.end())
      shelf = members.shelves.insert(shelf, {tier, {size[0], size[1]}, {size[0], size[1]}});
    for (int axis = 0; axis < 2; ++axis) {
      shelf->least[axis] = std::min(shelf->least[axis], size[axis]);
      shelf->most[axis] = std::max(shelf->most[axis], size[axis]);
    }
    lists_.add(shelf->all, box);
    any_bucket(members, tier, cells, [&](List& bucket) { return lists_.add(bucket, box), false; });
  }

  template <typename Visit>
  FOVEAL_INLINE bool any_bucket(const Class& members, Tier tier, const Cells& cells, const Visit& visit) {
    for (int32_t y = cells.top; y <= cells.bottom; ++y) {
      for (int32_t x = cells.left; x <= cells.right; ++x) {
        if (visit(buckets_[members.bucket_of(tier, x, y)])) return true;
      }
    }
    return false;
  }

  std::vector<Class> classes_;
  std::vector<List> buckets_;
  Lists lists_;
  Grid<T> grid_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
