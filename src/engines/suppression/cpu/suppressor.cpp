#include "engines/suppression/cpu/suppressor.h"

#include "engines/suppression/cpu/neighbours.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

template <typename Overlap, typename T>
class TypedSuppressor final : public Suppressor {
 public:
  TypedSuppressor(const Overlap& overlap, const SuppressionRule& rule, const View& boxes,
                  std::span<const int64_t> class_sizes, int64_t most_candidates, bool sees_all)
      : Suppressor(rule, boxes),
        overlap_(overlap),
        rows_(boxes.as<T>()),
        first_undecided_(sees_all ? 0 : std::ssize(class_sizes)),
        earlier_(overlap, rule.threshold, {rows_, size_t(boxes.elements())}, with_undecided(class_sizes),
                 rule.is_greedy ? std::min(rule.max_output, most_candidates) : most_candidates) {}

 private:
  using Place = typename Neighbours<Overlap, T>::Place;
  using Boxes = typename Overlap::template Box<Vec<T>>;

  /// The undecided boxes of a class are stored as a further class.
  std::vector<int64_t> with_undecided(std::span<const int64_t> class_sizes) const {
    std::vector<int64_t> sizes(class_sizes.begin(), class_sizes.end());
    for (int64_t i = 0; i < first_undecided_; ++i) sizes.push_back(class_sizes[i] / 4);
    return sizes;
  }

  void filter(Candidate* batch, int64_t count) override {
    const Overlap overlap = overlap_;
    Place places[kBatch];
    for (int64_t i = 0; i < count; ++i) places[i].box = overlap.from_row(rows_ + batch[i].box * Overlap::kColumns);
    const Vec<T> threshold(geometry::largest_not_above<T>(rule_.threshold));
    bool is_located = false;
    int64_t comparisons = 0;
    // In a crowd, most boxes are suppressed by the first vector of neighbours. A branchless pass over those saves a
    // misprediction for each box.
    if (!Overlap::kIsCostly && rule_.is_greedy && earlier_.has_grid() && !earlier_.exceeds_cache() &&
        offered_ > 2 * kept_count_) {
      is_located = true;
      bool stays[kBatch];
      for (int64_t i = 0; i < count; ++i) earlier_.locate(places[i]);
      for (int64_t i = 0; i < count; ++i) {
        const Vec<T> overlaps = overlap.between(earlier_.first_bucket_chunk(places[i], batch[i].class_index),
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
        const bool is_suppressed = earlier_.any_neighbour(places[i], candidate.class_index, suppresses);
        if (first_undecided_ > 0 && !is_suppressed && !candidate.is_undecided) {
          candidate.is_undecided =
              earlier_.any_neighbour(places[i], first_undecided_ + candidate.class_index, suppresses);
        }
        if (!is_suppressed || !rule_.is_greedy) {
          earlier_.add(places[i], candidate.class_index + (candidate.is_undecided ? first_undecided_ : 0));
        }
        if (is_suppressed) continue;
      }
      batch[kept++] = batch[i];
      ++kept_count_;
    }
    earlier_.count_scans(count, comparisons);
    exceeds_cache_ = earlier_.exceeds_cache();
    tally("comparisons of boxes", comparisons);
  }

  __attribute__((noinline)) FOVEAL_FLATTEN Vec<T> costly_overlap(const Boxes& a, const Boxes& b) const {
    return overlap_.between(a, b);
  }

  Overlap overlap_;
  const T* rows_;
  int64_t first_undecided_;  // the index of the first such class, or 0 if there are none
  Neighbours<Overlap, T> earlier_;
};

}  // namespace

std::unique_ptr<Suppressor> Suppressor::make(const geometry::Measure& measure, const SuppressionRule& rule,
                                             const View& boxes, std::span<const int64_t> class_sizes,
                                             int64_t most_candidates, bool sees_all) {
  std::unique_ptr<Suppressor> suppressor;
  const auto make_for = [&]<typename Overlap>(const Overlap& overlap) {
    dispatch_box_type<Overlap>(boxes.element, [&]<typename T>(T) {
      suppressor.reset(new TypedSuppressor<Overlap, T>(overlap, rule, boxes, class_sizes, most_candidates, sees_all));
    });
  };
  measure.visit(make_for, rule.threshold);
  return suppressor;
}

}  // namespace foveal::cpu::FOVEAL_ISA
