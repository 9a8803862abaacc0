#pragma once

#include <algorithm>
#include <vector>

#include "core/cpu/interleave.h"
#include "core/cpu/simd.h"
#include "engines/suppression/portable/score_order.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A lazy top-k. It yields an image's scores above a threshold in descending order, and sorts only those requested.
///
/// One pass records the maximum of each *group* of adjacent scores. At least n scores reach the n-th largest of those
/// maxima, so it serves as a cutoff, and only the groups that reach it are read again.
template <typename T>
class BestScores {
 public:
  /// `scores` is (B, N, C).
  BestScores(const View& scores, double threshold) : scores_(scores), threshold_(T(threshold)) {
    const int64_t *size = scores.size, *stride = scores.stride;
    const int nearer = size[1] == 1 || (size[2] > 1 && stride[2] <= stride[1]) ? 2 : 1, farther = 3 - nearer;
    const bool is_one_line = stride[farther] == size[nearer] * stride[nearer];
    inner_ = is_one_line || size[nearer] >= std::min<int64_t>(size[farther], kLanes<T>) ? nearer : farther;
    length_ = is_one_line ? size[1] * size[2] : size[inner_];
    per_line_ = divide_up(length_, kGroup);
    groups_ = size[1] * size[2] / length_ * per_line_;
    group_maxima_.resize(size[0] * groups_);
    const int64_t workers = workers_for(double(scores.elements()) / 4);
    run_tasks(workers, workers,
              [&](int64_t task) { compute_group_maxima(Range::part(std::ssize(group_maxima_), workers, task)); });
  }

  /// Calls `visit(indices)` on successive batches until it returns false. An index is box * C + class, and ties go to
  /// the lower one. The first batch has at least `wanted` entries, if that many exist.
  void for_each_batch(int64_t image, int64_t wanted, c10::function_ref<bool(const std::vector<int64_t>&)> visit) const {
    std::vector<T> levels(groups_ + 1);
    int64_t count = 0;
    for (int64_t group = 0; group < groups_; ++group) {
      levels[count] = group_maxima_[image * groups_ + group];
      count += levels[count] > threshold_ ? 1 : 0;
    }
    levels.resize(count);
    for (T above = std::numeric_limits<T>::infinity(); count > 0 && above > threshold_; wanted *= 4) {
      T level = threshold_;
      if (wanted < count) {
        std::ranges::nth_element(levels, levels.begin() + wanted, std::greater());
        level = std::nextafter(levels[wanted], threshold_);
      }
      if (!visit(sorted_between(image, level, std::exchange(above, level)))) return;
    }
  }

 private:
  static constexpr int64_t kGroup = 128;

  /// Where a group starts.
  struct Cursor {
    int64_t image, line, part;
  };

  Cursor cursor_at(int64_t image, int64_t group) const { return {image, group / per_line_, group % per_line_}; }

  /// Returns a group's scores, in place if they are contiguous and of type T, and otherwise copied to `buffer`.
  FOVEAL_INLINE std::span<const T> read(const Cursor& at, T* buffer) const {
    const Range part = Range::piece(length_, kGroup, at.part);
    const int64_t step = scores_.stride[inner_];
    void* first =
        scores_.address(at.image * scores_.stride[0] + at.line * scores_.stride[3 - inner_] + part.begin * step);
    if (scores_.element == kElementOf<T> && step == 1) return {static_cast<const T*>(first), size_t(part.size())};
    interleave({first, scores_.element, 1, 1, part.size(), 0, 0, step}, buffer, 1);
    return {buffer, size_t(part.size())};
  }

  void compute_group_maxima(Range own) {
    alignas(64) T buffer[kGroup];
    Cursor at = cursor_at(own.begin / groups_, own.begin % groups_);
    for (int64_t index = own.begin, lines = groups_ / per_line_; index < own.end; ++index) {
      const std::span<const T> values = read(at, buffer);
      const int64_t count = std::ssize(values);
      Vec<T> best[2] = {threshold_, threshold_};
      int64_t i = 0;
      for (; i + 2 * kLanes<T> <= count; i += 2 * kLanes<T>) {
        for (int k = 0; k < 2; ++k) best[k] = max_unless_nan(best[k], load<T>(&values[i + k * kLanes<T>]));
      }
      T highest = reduce_max(greater(best[0], best[1]));
      for (; i < count; ++i) highest = geometry::greater(highest, values[i]);
      group_maxima_[index] = highest;
      if (++at.part == per_line_) at.part = 0, ++at.line;
      if (at.line == lines) at.line = 0, ++at.image;
    }
  }

  /// The flat indices of the scores in (low, high], by descending score.
  std::vector<int64_t> sorted_between(int64_t image, T low, T high) const {
    alignas(64) T buffer[kGroup];
    std::vector<T> found;
    std::vector<int64_t> places;
    for (int64_t group = 0; group < groups_; ++group) {
      if (!(group_maxima_[image * groups_ + group] > low)) continue;
      const Cursor at = cursor_at(image, group);
      const std::span<const T> values = read(at, buffer);
      for (int64_t first = 0, count = std::ssize(values); first < count; first += kLanes<T>) {
        const Vec<T> own = load<T>(&values[first], count - first);
        for (uint32_t lanes = movemask((own > Vec<T>(low)) & (own <= Vec<T>(high))); lanes != 0; lanes &= lanes - 1) {
          const int64_t i = first + std::countr_zero(lanes), in_order = at.line * length_ + at.part * kGroup + i;
          if (i >= count) break;
          found.push_back(values[i]);
          places.push_back(inner_ == 2 ? in_order
                                       : in_order % scores_.size[1] * scores_.size[2] + in_order / scores_.size[1]);
        }
      }
    }
    const std::vector<int64_t> order = order_by_score({found.data(), kElementOf<T>, 1, {std::ssize(found)}, {1}});
    std::vector<int64_t> sorted(order.size());
    for (size_t rank = 0, first_equal = 0; rank < order.size(); ++rank) {
      sorted[rank] = places[order[rank]];
      if (rank + 1 < order.size() && found[order[rank + 1]] == found[order[rank]]) continue;
      if (inner_ == 1 && first_equal < rank) std::sort(sorted.data() + first_equal, sorted.data() + rank + 1);
      first_equal = rank + 1;
    }
    return sorted;
  }

  const View& scores_;
  T threshold_;
  int inner_;                           // the axis along which a line of scores runs
  int64_t length_, per_line_, groups_;  // scores per line, groups per line, groups per image
  std::vector<T> group_maxima_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
