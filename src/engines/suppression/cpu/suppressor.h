#pragma once

#include "engines/suppression/cpu/neighbours.h"
#include "engines/suppression/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Takes boxes by falling score, and keeps each unless an earlier one of its class overlaps it too much.
///
/// If it sees only a part of the scene, some boxes stay *undecided*: those that a box outside may suppress, and those
/// that only an undecided one overlaps too much. They are handed on with the kept ones, and suppress nothing.
template <typename Overlap, typename T>
class Suppressor {
 public:
  static constexpr int64_t kBatch = 32;

  struct Candidate {
    int64_t box, class_index;
    bool is_undecided = false;
  };

  Suppressor(const Overlap& overlap, const SuppressionRule& rule, std::span<const T> rows,
             std::span<const int64_t> class_sizes, int64_t most_candidates, bool sees_all = true)
      : overlap_(overlap),
        rule_(rule),
        rows_(rows.data()),
        first_undecided_(sees_all ? 0 : std::ssize(class_sizes)),
        earlier_(overlap, rule.threshold, rows, with_undecided(class_sizes),
                 rule.is_greedy ? std::min(rule.max_output, most_candidates) : most_candidates) {}

  int64_t kept_count() const { return kept_count_; }
  bool is_full() const { return kept_count_ == rule_.max_output; }

  /// Offers `candidate_at(0)` to `candidate_at(count - 1)`, and calls `keep(candidate, how many were kept before it)`.
  template <typename CandidateAt, typename Keep>
  void offer(int64_t count, const CandidateAt& candidate_at, const Keep& keep) {
    for (int64_t first = 0; first < count && !is_full(); first += kBatch) {
      Candidate batch[kBatch];
      const int64_t size = std::min(kBatch, count - first), before = kept_count_;
      for (int64_t i = 0; i < size; ++i) batch[i] = candidate_at(first + i);
      for (int64_t i = first + kBatch; earlier_.exceeds_cache() && i < std::min(first + 2 * kBatch, count); ++i) {
        prefetch(rows_, candidate_at(i).box * Overlap::kColumns);
      }
      sift(batch, size);
      offered_ += size;
      for (int64_t i = before; i < kept_count_; ++i) keep(batch[i - before], i);
    }
  }

 private:
  using Place = typename Neighbours<Overlap, T>::Place;
  using Boxes = typename Overlap::template Box<Vec<T>>;

  /// The undecided boxes of a class are stored as a further class.
  std::vector<int64_t> with_undecided(std::span<const int64_t> class_sizes) const {
    std::vector<int64_t> sizes(class_sizes.begin(), class_sizes.end());
    for (int64_t i = 0; i < first_undecided_; ++i) sizes.push_back(class_sizes[i] / 4);
    return sizes;
  }

  /// Moves the candidates that are kept to the front.
  __attribute__((noinline)) void sift(Candidate* batch, int64_t count) {
    const Overlap overlap = overlap_;
    Place places[kBatch];
    for (int64_t i = 0; i < count; ++i) places[i].box = overlap.from_row(rows_ + batch[i].box * Overlap::kColumns);
    const Vec<T> threshold(geometry::largest_not_above<T>(rule_.threshold));
    bool is_located = false;
    int64_t comparisons = 0;
    // In a crowd, most boxes fall to the first few that they meet. Trying those without a branch saves a wrong guess
    // for each.
    if (!Overlap::kIsCostly && rule_.is_greedy && earlier_.has_grid() && !earlier_.exceeds_cache() &&
        offered_ > 2 * kept_count_) {
      is_located = true;
      bool stays[kBatch];
      for (int64_t i = 0; i < count; ++i) earlier_.locate(places[i]);
      for (int64_t i = 0; i < count; ++i) {
        const Vec<T> overlaps = overlap.between(earlier_.likeliest(places[i], batch[i].class_index),
                                                broadcast_fields<Boxes, T>(places[i].box));
        stays[i] = !any_greater(overlaps, threshold);
      }
      comparisons = count * kLanes<T>;
      int64_t left = 0;
      for (int64_t i = 0; i < count; left += stays[i++] ? 1 : 0) batch[left] = batch[i], places[left] = places[i];
      count = left;
    }
    for (int64_t i = 0, kept = 0; i < count && !is_full(); ++i) {
      if (!is_located && earlier_.has_grid()) {
        is_located = true;
        for (int64_t j = i; j < count; ++j) earlier_.locate(places[j]);
        for (int64_t j = i; earlier_.exceeds_cache() && j < count; ++j)
          earlier_.prefetch(places[j], batch[j].class_index);
      }
      // A box that does not compete is not stored, so that a scene full of them stays linear.
      if (Overlap::competes(places[i].box, rule_.threshold)) {
        const Boxes own = broadcast_fields<Boxes, T>(places[i].box);
        const auto suppresses = [&](const Boxes& others) __attribute__((always_inline)) {
          comparisons += kLanes<T>;
          if constexpr (Overlap::kIsCostly) {
            if (rule_.threshold >= 0 && !any_greater(Vec<T>(0), Overlap::gap(others, own))) return false;
            return any_greater(costly_overlap(others, own), threshold);
          } else {
            return any_greater(overlap.between(others, own), threshold);
          }
        };
        Candidate& candidate = batch[i];
        const bool is_suppressed = earlier_.any_near(places[i], candidate.class_index, suppresses);
        if (first_undecided_ > 0 && !is_suppressed && !candidate.is_undecided) {
          candidate.is_undecided = earlier_.any_near(places[i], first_undecided_ + candidate.class_index, suppresses);
        }
        if (!is_suppressed || !rule_.is_greedy) {
          earlier_.add(places[i], candidate.class_index + (candidate.is_undecided ? first_undecided_ : 0));
        }
        if (is_suppressed) continue;
      }
      batch[kept++] = batch[i];
      ++kept_count_;
    }
    tally("comparisons of boxes", comparisons);
  }

  __attribute__((noinline)) FOVEAL_FLATTEN Vec<T> costly_overlap(const Boxes& a, const Boxes& b) const {
    return overlap_.between(a, b);
  }

  Overlap overlap_;
  SuppressionRule rule_;
  const T* rows_;
  int64_t first_undecided_;  // of those classes, or 0 if there are none
  Neighbours<Overlap, T> earlier_;
  int64_t offered_ = 0, kept_count_ = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
