// Each candidate is compared with kept boxes only, a vector of them at a time, and among many only with those nearby.
#include "kernels/nms.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "cpu/memory.h"
#include "cpu/score_order.h"
#include "cpu/simd.h"
#include "cpu/tasks.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using geometry::Box;

/// Any number of lists of boxes in one pool. A list is a chain of chunks that each fill a vector.
template <typename T>
class BoxLists {
 public:
  struct List {
    int64_t head = -1;  // the newest chunk, and the only one with spare lanes
    int64_t size = 0;
  };

  BoxLists(double iou_threshold, int64_t expected_chunks)
      : threshold_(geometry::largest_not_above<T>(iou_threshold)),
        capacity_(expected_chunks),
        chunks_(expected_chunks) {
    next_.reserve(expected_chunks);
  }

  FOVEAL_INLINE void add(List& list, const Box<T>& box) {
    const int64_t lane = list.size++ % kLanes<T>;
    if (lane == 0) list.head = new_chunk(list.head);
    Chunk& chunk = chunks_[list.head];
    chunk.x1[lane] = box.x1;
    chunk.y1[lane] = box.y1;
    chunk.x2[lane] = box.x2;
    chunk.y2[lane] = box.y2;
    chunk.area[lane] = box.area;
  }

  FOVEAL_INLINE bool suppresses(const List& list, const Box<Vec<T>>& candidate) const {
    for (int64_t index = list.head; index >= 0; index = next_[index]) {
      const Chunk& chunk = chunks_[index];
      const Box<Vec<T>> kept{load<T>(chunk.x1), load<T>(chunk.y1), load<T>(chunk.x2), load<T>(chunk.y2),
                             load<T>(chunk.area)};
      if (any_greater(geometry::intersection_over_union(kept, candidate), Vec<T>(threshold_))) return true;
    }
    return false;
  }

 private:
  struct Chunk {
    T x1[kLanes<T>], y1[kLanes<T>], x2[kLanes<T>], y2[kLanes<T>], area[kLanes<T>];
  };

  int64_t new_chunk(int64_t next) {
    const int64_t index = std::ssize(next_);
    if (index == capacity_) {
      capacity_ *= 2;
      Buffer<Chunk> larger(capacity_);
      std::copy_n(chunks_.data(), index, larger.data());
      chunks_ = std::move(larger);
    }
    next_.push_back(next);
    // A NaN area gives a NaN overlap, so spare lanes suppress nothing.
    Chunk& chunk = chunks_[index];
    for (T* lanes : {chunk.x1, chunk.y1, chunk.x2, chunk.y2}) store(lanes, Vec<T>(0));
    store(chunk.area, Vec<T>(std::numeric_limits<T>::quiet_NaN()));
    return index;
  }

  T threshold_;
  int64_t capacity_;
  Buffer<Chunk> chunks_;
  std::vector<int64_t> next_;
};

/// An unbounded grid of square cells.
///
/// An IoU above t needs an intersection wider than t times either box, and likewise taller. So if both boxes are shrunk
/// about their centres to 1 - t of their size, these *cores* still meet, and have a cell in common.
template <typename T>
class Grid {
 public:
  struct Cells {
    int64_t count() const { return int64_t{right - left + 1} * (bottom - top + 1); }

    int32_t left, top, right, bottom;  // inclusive
  };

  Grid() = default;

  /// The cells are sized so that most cores lie in one or two.
  Grid(const T* boxes, int64_t count, double iou_threshold) {
    constexpr double kRoundingMargin = 1e-3;
    constexpr int64_t kSampleSize = 64;
    constexpr T kCoresPerCell = 3;
    inset_ = T(std::clamp(iou_threshold - kRoundingMargin, 0.0, 0.9) / 2);
    std::vector<T> sides;
    for (int64_t i = 0; i < count; i += divide_up(count, kSampleSize) | 1) {
      const Box<T> box = Box<T>::at(boxes, i);
      if (can_place(box)) sides.push_back(std::max(box.x2 - box.x1, box.y2 - box.y1));
    }
    if (sides.empty()) return;
    const auto large = sides.begin() + std::ssize(sides) * 3 / 4;
    std::ranges::nth_element(sides, large);
    cells_per_unit_ = 1 / (kCoresPerCell * (1 - 2 * inset_) * *large);
  }

  /// With a smaller area, underflow makes the computed IoU so coarse that the cores need not meet.
  static bool can_place(const Box<T>& box) {
    constexpr T kSmallestArea = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
    return box.area >= kSmallestArea && box.area <= std::numeric_limits<T>::max() && box.x2 > box.x1;
  }

  FOVEAL_INLINE Cells cells_of(const Box<T>& box) const {
    const T dx = (box.x2 - box.x1) * inset_;
    const T dy = (box.y2 - box.y1) * inset_;
    return {cell_of(box.x1 + dx), cell_of(box.y1 + dy), cell_of(box.x2 - dx), cell_of(box.y2 - dy)};
  }

 private:
  /// Any function that never falls would be correct here.
  FOVEAL_INLINE int32_t cell_of(T position) const {
    constexpr T kFarthest = 1 << 29;
    return int32_t(geometry::lesser(kFarthest, geometry::greater(-kFarthest, position * cells_per_unit_)));
  }

  T inset_ = 0, cells_per_unit_ = 0;
};

template <typename T>
class Suppressor {
 public:
  Suppressor(const NmsJob& job, const std::vector<int64_t>& class_sizes)
      : can_skip_disjoint_(job.iou_threshold >= 0),
        lists_(job.iou_threshold, std::ssize(class_sizes) + job.max_output / kLanes<T> + 1) {
    int64_t buckets = 0;
    for (const int64_t size : class_sizes) {
      const int64_t most_kept = std::min(size, job.max_output);
      const bool has_grid = can_skip_disjoint_ && most_kept > 2 * kFewKept;
      const auto own_buckets = int64_t(has_grid ? std::bit_ceil(uint64_t(most_kept / 8)) : 0);
      classes_.push_back({.first_bucket = buckets, .buckets = own_buckets});
      buckets += own_buckets;
    }
    buckets_.resize(buckets);
    if (buckets > 0) grid_ = Grid<T>(job.boxes.as<T>(), job.boxes.size[0], job.iou_threshold);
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
    List all = {};
    List unplaced = {};  // those that are in no bucket
    int64_t first_bucket, buckets;
  };

  /// Cells are hashed to buckets, so an empty or far-flung part of the scene costs nothing.
  template <typename Visit>
  FOVEAL_INLINE bool any_bucket(const Class& kept, const typename Grid<T>::Cells& cells, const Visit& visit) {
    for (int32_t y = cells.top; y <= cells.bottom; ++y) {
      const uint64_t row = (uint64_t(y) * 0x9E3779B97F4A7C15ULL) >> 32;
      for (int32_t x = cells.left; x <= cells.right; ++x) {
        if (visit(buckets_[kept.first_bucket + ((row + x) & (kept.buckets - 1))])) return true;
      }
    }
    return false;
  }

  bool can_skip_disjoint_;  // a negative threshold is exceeded even by boxes that do not meet
  BoxLists<T> lists_;
  Grid<T> grid_;
  std::vector<Class> classes_;
  std::vector<List> buckets_;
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

}  // namespace

void run(const NmsJob& job) {
  const Classes classes(job);
  in_compute_type(job.boxes.element, [&]<typename T>(T) {
    Suppressor<T> suppressor(job, classes.sizes);
    int64_t count = 0;
    for (const int64_t box : order_by_score(job.scores)) {
      if (!suppressor.admit(Box<T>::at(job.boxes.as<T>(), box), job.classes ? classes.of_box[box] : 0)) continue;
      job.kept[count++] = box;
      if (count == job.max_output) break;
    }
    *job.kept_count = count;
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
