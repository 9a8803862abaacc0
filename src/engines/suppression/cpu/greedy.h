// Greedy suppression: by falling score, a box is kept unless a kept one of its class overlaps it too much.
#pragma once

#include <vector>

#include "engines/suppression/cpu/classes.h"
#include "engines/suppression/cpu/score_order.h"
#include "engines/suppression/cpu/strips.h"
#include "engines/suppression/cpu/suppressor.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename Overlap, typename T>
class GreedySuppression {
 public:
  GreedySuppression(const SuppressionJob& job, const Overlap& overlap)
      : job_(job),
        overlap_(overlap),
        count_(job.boxes.size[0]),
        rows_(job.boxes.as<T>(), count_ * Overlap::kColumns),
        classes_(job.classes, count_) {}

  /// Returns how many boxes it kept.
  int64_t run() const {
    // Strips cannot stop early, and each has a table of all classes.
    const int64_t wanted =
        std::min(count_, job_.rule.max_output * 4) / std::max(kBoxesPerStrip, 4 * std::ssize(classes_.sizes));
    if (job_.rule.threshold >= 0 && count_ <= INT32_MAX && takes_route("strips", wanted > 2)) {
      const Strips<Overlap, T> strips(overlap_, rows_, std::max<int64_t>(round_up(wanted, 2), 2));
      if (strips.count() > 1) return by_strips(strips);
    }
    const std::vector<int64_t> order = order_by_score(job_.scores);
    Sieve sieve(overlap_, job_.rule, rows_, classes_.sizes, count_);
    sieve.offer(
        count_, [&](int64_t rank) { return Candidate{order[rank], classes_.of(order[rank])}; },
        [&](const Candidate& candidate, int64_t place) { job_.kept[place] = candidate.box; });
    return sieve.kept_count();
  }

 private:
  using Sieve = Suppressor<Overlap, T>;
  using Candidate = typename Sieve::Candidate;

  /// The tables for so many boxes fit the second-level cache.
  static constexpr int64_t kBoxesPerStrip = tuning::kSecondLevelBytes / (4 * Overlap::kFields * sizeof(float));

  struct Member {
    int32_t box;
    bool is_undecided;
  };
  using Members = std::vector<Member>;

  /// Each strip is a task. A box must survive in all of its strips, and the undecided ones then meet each other.
  int64_t by_strips(const Strips<Overlap, T>& cuts) const {
    std::vector<Members> strips(cuts.count());
    for (Members& members : strips) members.reserve(3 * count_ / 2 / cuts.count());
    std::vector<uint16_t> missing_votes(count_);
    for (int32_t index = 0; index < count_; ++index) {
      const auto box = overlap_.from_row(&rows_[int64_t{index} * Overlap::kColumns]);
      const Range own = Overlap::competes(box, job_.rule.threshold) ? cuts.of(box) : Range{0, 0};
      missing_votes[index] = uint16_t(own.size());
      for (int64_t strip = own.begin; strip < own.end; ++strip) {
        strips[strip].emplace_back() = {index, own.size() > 1 && job_.rule.is_greedy};
      }
    }
    run_tasks(cuts.count(), workers_for(200.0 * double(count_)), [&](int64_t strip) { sift(strips[strip]); });

    std::vector<uint8_t> is_undecided(count_);
    for (const Members& members : strips) {
      for (const Member member : members) --missing_votes[member.box], is_undecided[member.box] |= member.is_undecided;
    }
    Members undecided = boxes_where([&](int32_t box) { return is_undecided[box] & (missing_votes[box] == 0); });
    for (const Member member : undecided) missing_votes[member.box] = 1;
    sift(undecided);
    for (const Member member : undecided) missing_votes[member.box] = 0;

    const Members kept = boxes_where([&](int32_t box) { return missing_votes[box] == 0; });
    const std::vector<int64_t> order = order_of(kept);
    const int64_t kept_count = std::min(std::ssize(kept), job_.rule.max_output);
    for (int64_t rank = 0; rank < kept_count; ++rank) job_.kept[rank] = kept[order[rank]].box;
    return kept_count;
  }

  template <typename Test>
  Members boxes_where(const Test& holds) const {
    Members members(count_ + 1);
    int64_t count = 0;
    for (int32_t box = 0; box < count_; ++box) members[count].box = box, count += holds(box) ? 1 : 0;
    members.resize(count);
    return members;
  }

  std::vector<int64_t> order_of(const Members& members) const {
    std::vector<int64_t> order;
    in_compute_type(job_.scores.element, [&]<typename Score>(Score) {
      std::vector<Score> scores(members.size());
      for (size_t i = 0; i < members.size(); ++i) scores[i] = job_.scores.as<Score>()[members[i].box];
      order = order_by_score({scores.data(), kElementOf<Score>, 1, {std::ssize(scores)}, {1}});
    });
    return order;
  }

  /// Leaves the members that survive among themselves. They must come in the order of their indices.
  void sift(Members& members) const {
    const int64_t count = std::ssize(members);
    std::vector<T> rows(count * Overlap::kColumns);
    std::vector<int64_t> class_sizes(classes_.sizes.size());
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(&rows_[int64_t{members[i].box} * Overlap::kColumns], Overlap::kColumns, &rows[i * Overlap::kColumns]);
      ++class_sizes[classes_.of(members[i].box)];
    }
    const std::vector<int64_t> order = order_of(members);
    const auto candidate_at = [&](int64_t rank) {
      const Member member = members[order[rank]];
      return Candidate{order[rank], classes_.of(member.box), member.is_undecided};
    };
    Members survivors;
    Sieve(overlap_, {job_.rule.threshold, count, job_.rule.is_greedy}, rows, class_sizes, count,
          /*sees_all=*/std::ranges::none_of(members, &Member::is_undecided))
        .offer(count, candidate_at, [&](const Candidate& kept, int64_t /*place*/) {
          survivors.push_back({members[kept.box].box, kept.is_undecided});
        });
    members = std::move(survivors);
  }

  const SuppressionJob& job_;
  Overlap overlap_;
  int64_t count_;
  std::span<const T> rows_;
  Classes classes_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
