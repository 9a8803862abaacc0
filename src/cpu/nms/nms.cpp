// Each candidate is compared with kept boxes only, a vector of them at a time, and among many only with those nearby.
#include "kernels/nms.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/nms/box_lists.h"
#include "cpu/nms/grid.h"
#include "cpu/nms/score_order.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename T>
class Suppressor {
 public:
  Suppressor(const NmsJob& job, const std::vector<int64_t>& class_sizes)
      : can_skip_disjoint_(job.iou_threshold >= 0),
        classes_(lay_out_buckets(class_sizes, job.max_output)),
        buckets_(classes_.back().first_bucket + classes_.back().buckets),
        lists_(job.iou_threshold, std::ssize(classes_) + std::ssize(buckets_) + job.max_output / kLanes<T> + 1) {
    if (!buckets_.empty()) grid_ = Grid<T>(job.boxes.as<T>(), job.boxes.size[0], job.iou_threshold);
  }

  bool exceeds_cache() const { return lists_.bytes() > (1 << 20); }

  /// Asks for what admit() will read first. Its own branches keep the processor from looking that far ahead.
  FOVEAL_INLINE void prepare(const Box<T>& box, int64_t class_index) const {
    const Class& kept = classes_[class_index];
    if (kept.buckets == 0) return lists_.prefetch_head(kept.all);
    const auto cells = grid_.cells_of(box);
    for (const int32_t y : {cells.top, cells.bottom}) {
      for (const int32_t x : {cells.left, cells.right}) lists_.prefetch_head(buckets_[kept.bucket_of(x, y)]);
    }
  }

  /// Keeps the box, unless a kept one of its class suppresses it.
  FOVEAL_INLINE bool admit(const Box<T>& box, int64_t class_index) {
    // Such a box takes no part, and is not stored: a scene full of them stays linear.
    if (std::isnan(box.area) || (can_skip_disjoint_ && !(box.x2 > box.x1 && box.y2 > box.y1))) return true;
    Class& kept = classes_[class_index];
    const Box<Vec<T>> candidate{box.x1, box.y1, box.x2, box.y2, box.area};
    const auto suppresses = [&](const List& list) { return lists_.suppresses(list, candidate); };
    if (kept.buckets == 0) {
      if (suppresses(kept.all)) return false;
      lists_.add(kept.all, box);
      return true;
    }

    const bool is_placed = Grid<T>::can_place(box);
    const auto cells = grid_.cells_of(box);
    if (is_placed && kept.all.size > kFewKept && cells.count() <= kept.all.size / kLanes<T>) {
      if (any_bucket(kept, cells, suppresses) || suppresses(kept.unplaced)) return false;
    } else if (suppresses(kept.all)) {
      return false;
    }
    lists_.add(kept.all, box);
    if (is_placed && cells.count() <= kMostCells) {
      any_bucket(kept, cells, [&](List& bucket) { return lists_.add(bucket, box), false; });
    } else {
      lists_.add(kept.unplaced, box);
    }
    return true;
  }

 private:
  using List = typename BoxLists<T>::List;

  /// Up to this many kept boxes, going through all is as fast as looking up the near ones.
  static constexpr int64_t kFewKept = int64_t{4} * kLanes<T>;
  /// A box is listed in no more cells than this, which keeps the memory linear.
  static constexpr int64_t kMostCells = 9;

  struct Class {
    /// Cells are hashed to buckets, so an empty or far-flung part of the scene costs nothing.
    FOVEAL_INLINE int64_t bucket_of(int32_t x, int32_t y) const {
      const uint32_t hash = uint32_t(x) * 0xC13FA9A9U + uint32_t(y) * 0x91E10DA5U;  // spreads a rectangle evenly
      return first_bucket + int64_t(uint64_t{hash} * uint64_t(buckets) >> 32);
    }

    List all = {};
    List unplaced = {};  // those that are in no bucket
    int64_t first_bucket, buckets;
  };

  std::vector<Class> lay_out_buckets(const std::vector<int64_t>& class_sizes, int64_t max_output) const {
    std::vector<Class> classes;
    int64_t first_bucket = 0;
    for (const int64_t size : class_sizes) {
      const int64_t most_kept = std::min(size, max_output);
      const bool has_grid = can_skip_disjoint_ && most_kept > 2 * kFewKept;
      const int64_t buckets = has_grid ? std::min<int64_t>(most_kept / 8, UINT32_MAX) : 0;
      classes.push_back({.first_bucket = std::exchange(first_bucket, first_bucket + buckets), .buckets = buckets});
    }
    return classes;
  }

  template <typename Visit>
  FOVEAL_INLINE bool any_bucket(const Class& kept, const typename Grid<T>::Cells& cells, const Visit& visit) {
    for (int32_t y = cells.top; y <= cells.bottom; ++y) {
      for (int32_t x = cells.left; x <= cells.right; ++x) {
        if (visit(buckets_[kept.bucket_of(x, y)])) return true;
      }
    }
    return false;
  }

  bool can_skip_disjoint_;  // a negative threshold is exceeded even by boxes that do not meet
  std::vector<Class> classes_;
  std::vector<List> buckets_;
  BoxLists<T> lists_;
  Grid<T> grid_;
};

/// The classes, renumbered from 0.
struct Classes {
  explicit Classes(const NmsJob& job) {
    const int64_t count = job.boxes.size[0];
    if (job.classes == nullptr) {
      sizes = {count};
      return;
    }
    ska::flat_hash_map<int64_t, int64_t> numbers;
    of_box.resize(count);
    for (int64_t box = 0; box < count; ++box) {
      const auto [entry, is_new] = numbers.emplace(job.classes[box], std::ssize(sizes));
      if (is_new) sizes.push_back(0);
      ++sizes[of_box[box] = entry->second];
    }
  }

  std::vector<int64_t> of_box, sizes;
};

template <typename T>
int64_t suppress(const NmsJob& job) {
  constexpr int64_t kBatch = 16;
  const Classes classes(job);
  const std::vector<int64_t> order = order_by_score(job.scores);
  const T* boxes = job.boxes.as<T>();
  const auto class_of = [&](int64_t box) { return job.classes ? classes.of_box[box] : 0; };
  Suppressor<T> suppressor(job, classes.sizes);
  int64_t count = 0;
  for (int64_t rank = 0; rank < std::ssize(order) && count < job.max_output; ++rank) {
    if (rank % kBatch == 0 && rank + 3 * kBatch <= std::ssize(order) && suppressor.exceeds_cache()) {
      for (int64_t next = rank + kBatch; next < rank + 2 * kBatch; ++next) {
        prefetch(boxes, 4 * order[next + kBatch]);
        suppressor.prepare(Box<T>::at(boxes, order[next]), class_of(order[next]));
      }
    }
    if (suppressor.admit(Box<T>::at(boxes, order[rank]), class_of(order[rank]))) job.kept[count++] = order[rank];
  }
  return count;
}

}  // namespace

void run(const NmsJob& job) {
  in_compute_type(job.boxes.element, [&]<typename T>(T) { *job.kept_count = suppress<T>(job); });
}

}  // namespace foveal::cpu::FOVEAL_ISA
