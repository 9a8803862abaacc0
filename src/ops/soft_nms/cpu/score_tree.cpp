// Soft-NMS on a bounding volume hierarchy with kLanes children per node. A node stores each child's bounds and best
// score. So the root gives the next box, and one traversal decays the boxes that it overlaps and updates the maxima.
#include <bit>
#include <limits>

#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "core/routes.h"
#include "ops/soft_nms/cpu/spatial_order.h"
#include "ops/soft_nms/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename Overlap, typename T>
class ScoreTree {
 public:
  ScoreTree(const SoftSuppressionJob& job, const Overlap& overlap)
      : job_(job),
        overlap_(overlap),
        decay_(job.decay<T>()),
        count_(job.boxes.size[0]),
        classes_(job.classes, count_),
        boxes_(count_) {
    std::vector<geometry::Bounds<T, kRank>> bounds(count_);
    for (int64_t i = 0; i < count_; ++i) {
      boxes_[i] = overlap.from_row(job.boxes.as<T>() + i * Overlap::kColumns);
      bounds[i] = bounds_of(boxes_[i]);
    }
    for (int64_t nodes = divide_up(count_, kWidth);; nodes = divide_up(nodes, kWidth)) {
      level_starts_.push_back(level_starts_.back() + nodes);
      if (nodes == 1) break;
    }
    nodes_.reserve(level_starts_.back());
    leaves_.reserve(level_starts_[1]);
    for (int64_t node = 0; node < level_starts_.back(); ++node) nodes_[node].clear();
    for (Leaf* leaf = leaves_.data(); leaf != leaves_.data() + level_starts_[1]; ++leaf) {
      for (T* lanes : leaf->fields) store(lanes, Vec<T>(NAN));
    }
    const std::vector<int64_t> order = spatial_order<T, kRank>(bounds, classes_);
    for (int64_t place = 0; place < count_; ++place)
      fill_lane(place / kWidth, place % kWidth, order[place], bounds[order[place]]);
  }

  /// Returns the number of kept boxes.
  int64_t run() {
    const T* scores = job_.scores.as<T>();
    const T* first =
        std::ranges::min_element(scores, scores + count_, {}, [](T score) { return geometry::descending_key(score); });
    if (*first < T(job_.min_score)) return 0;
    Best best{*first, T(first - scores)};
    const int root = int(level_starts_.size()) - 2;
    int64_t taken = 0;
    for (; best.box != kNone && taken < job_.max_output; best = nodes_[level_starts_[root]].best(), ++taken) {
      job_.kept[taken] = int64_t(best.box);
      job_.kept_scores.as<T>()[taken] = best.score;
      set_selected(int64_t(best.box));
      taken == 0 ? decay_all() : decay(root, 0);
    }
    tally("comparisons of boxes", comparisons_);
    return taken;
  }

 private:
  static constexpr int kRank = Overlap::kRank, kWidth = kLanes<T>;
  static constexpr T kNone = std::numeric_limits<T>::infinity();
  using Box = typename Overlap::template Box<T>;
  using Boxes = typename Overlap::template Box<Vec<T>>;

  struct Best {
    T score, box;
  };

  /// The class is an extra axis of the bounds. A child with no live boxes has empty bounds, and its box is kNone.
  struct Node {
    void clear() {
      for (int axis = 0; axis <= kRank; ++axis) store(low[axis], Vec<T>(kNone)), store(high[axis], Vec<T>(-kNone));
      store(score, Vec<T>(-kNone));
      store(box, Vec<T>(kNone));
    }

    /// Ties go to the lower index.
    FOVEAL_INLINE Best best() const {
      const T highest = reduce_max(load<T>(score));
      const uint32_t lanes = movemask(load<T>(score) == Vec<T>(highest));
      if (std::has_single_bit(lanes)) return {highest, box[std::countr_zero(lanes)]};
      return {highest, reduce_min(select_less(load<T>(score), Vec<T>(highest), Vec<T>(kNone), load<T>(box)))};
    }

    FOVEAL_INLINE void set(int64_t lane, Best best) {
      score[lane] = best.score;
      box[lane] = best.box;
      low[0][lane] = best.box == kNone ? kNone : low[0][lane];
    }

    /// Sets all lanes, and empties those that do not stay.
    FOVEAL_INLINE void keep(Vec<T> scores, Vec<T> boxes, Vec<T> stays) {
      store(score, Vec<T>::blendv(-kNone, scores, stays));
      store(box, Vec<T>::blendv(kNone, boxes, stays));
      store(low[0], Vec<T>::blendv(kNone, load<T>(low[0]), stays));
    }

    T low[kRank + 1][kWidth], high[kRank + 1][kWidth], score[kWidth], box[kWidth];
  };

  struct Leaf {
    T fields[Overlap::kFields][kWidth];
  };

  FOVEAL_INLINE static geometry::Bounds<T, kRank> bounds_of(const Box& box) {
    geometry::Bounds<T, kRank> bounds = Overlap::bounds(box);
    for (int axis = 0; axis < kRank && !Overlap::competes(box, 0); ++axis)
      bounds.low[axis] = kNone, bounds.high[axis] = -kNone;
    return bounds;
  }

  FOVEAL_INLINE void fill_lane(int64_t leaf, int64_t lane, int64_t box, const geometry::Bounds<T, kRank>& bounds) {
    Node& node = nodes_[leaf];
    for (int axis = 0; axis < kRank; ++axis)
      node.low[axis][lane] = bounds.low[axis], node.high[axis][lane] = bounds.high[axis];
    node.low[kRank][lane] = node.high[kRank][lane] = T(classes_.of(box));
    node.score[lane] = job_.scores.as<T>()[box];
    node.box[lane] = T(box);
    const auto fields = std::bit_cast<std::array<T, Overlap::kFields>>(boxes_[box]);
    for (int field = 0; field < Overlap::kFields; ++field) leaves_[leaf].fields[field][lane] = fields[field];
  }

  FOVEAL_INLINE void set_selected(int64_t box) {
    const geometry::Bounds<T, kRank> bounds = bounds_of(boxes_[box]);
    for (int axis = 0; axis < kRank; ++axis) reach_.low[axis] = bounds.low[axis], reach_.high[axis] = bounds.high[axis];
    reach_.low[kRank] = reach_.high[kRank] = T(classes_.of(box));
    taken_ = broadcast_fields<Boxes, T>(boxes_[box]);
    taken_index_ = T(box);
  }

  FOVEAL_INLINE Vec<T> intersects_selected(const Node& node) const {
    const auto along = [&](int axis) {
      return (load<T>(node.low[axis]) <= reach_.high[axis]) & (reach_.low[axis] <= load<T>(node.high[axis]));
    };
    Vec<T> meets = along(0);
    for (int axis = 1; axis <= kRank; ++axis) meets = meets & along(axis);
    return meets;
  }

  /// The first step visits every leaf, to drop all scores below min_score. It also builds the inner nodes, bottom up.
  __attribute__((noinline)) void decay_all() {
    for (size_t level = 0; level + 1 < level_starts_.size(); ++level) {
      for (int64_t index = 0; index < level_starts_[level + 1] - level_starts_[level]; ++index) {
        Node& node = nodes_[level_starts_[level] + index];
        if (level == 0) decay_leaf(index, intersects_selected(node));
        if (level + 2 == level_starts_.size()) return;
        Node& parent = nodes_[level_starts_[level + 1] + index / kWidth];
        for (int axis = 0; axis <= kRank; ++axis) {
          parent.low[axis][index % kWidth] = reduce_min(load<T>(node.low[axis]));
          parent.high[axis][index % kWidth] = reduce_max(load<T>(node.high[axis]));
        }
        parent.set(index % kWidth, node.best());
      }
    }
  }

  FOVEAL_INLINE void decay(int level, int64_t index) {
    level == 0 ? decay_leaf(index, intersects_selected(nodes_[index])) : decay_subtree(level, index);
  }

  /// The selected box is the best of each of its ancestors, so the traversal always reaches and removes it.
  void decay_subtree(int level, int64_t index) {
    Node& node = nodes_[level_starts_[level] + index];
    comparisons_ += kWidth;
    // The lanes change in registers, because a vector load has to wait for stores of single lanes.
    Vec<T> score = load<T>(node.score), box = load<T>(node.box);
    for (uint32_t lanes = movemask(intersects_selected(node) | (box == taken_index_)); lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      const int64_t child = index * kWidth + lane;
      decay(level - 1, child);
      const Best best = nodes_[level_starts_[level - 1] + child].best();
      const Vec<T> is_child = Vec<T>::arange(T(0), T(1)) == Vec<T>(T(lane));
      score = Vec<T>::blendv(score, best.score, is_child), box = Vec<T>::blendv(box, best.box, is_child);
    }
    node.keep(score, box, box < Vec<T>(kNone));
  }

  __attribute__((noinline)) FOVEAL_FLATTEN void decay_leaf(int64_t index, Vec<T> meets) {
    Node& node = nodes_[index];
    Vec<T> score = load<T>(node.score);
    comparisons_ += kWidth;
    if (!Overlap::kIsCostly || movemask(meets) != 0) {
      const auto boxes = struct_of<Boxes, T>([&](int field) { return load<T>(leaves_[index].fields[field]); });
      score = score * decay_.factor(overlap_.between(taken_, boxes) & meets);
    }
    const Vec<T> box = load<T>(node.box),
                 stays = (score >= Vec<T>(T(job_.min_score))) & (box != taken_index_) & (box < Vec<T>(kNone));
    node.keep(score, box, stays);
  }

  Boxes taken_;
  geometry::Bounds<Vec<T>, kRank + 1> reach_;
  Vec<T> taken_index_;
  const SoftSuppressionJob& job_;
  Overlap overlap_;
  geometry::SoftDecay<T> decay_;
  int64_t count_, comparisons_ = 0;
  Classes classes_;
  Buffer<Box> boxes_;
  std::vector<int64_t> level_starts_{0};  // each level's first index in `nodes_`, leaves first
  Buffer<Node> nodes_;
  Buffer<Leaf> leaves_;
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const SoftSuppressionJob& job) {
  job.measure.visit_ratio([&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(job.boxes.element,
                               [&]<typename T>(T) { *job.kept_count = ScoreTree<Overlap, T>(job, overlap).run(); });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
