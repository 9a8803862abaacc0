// Greedy NMS: by falling score, a box is kept unless a kept one of its class overlaps it too much. A large scene is cut
// into strips, each of which fits the cache and is one thread's task. A crowd is thinned out before it is sorted.
#include <cstring>
#include <optional>
#include <vector>

#include "core/routes.h"
#include "engines/suppression/cpu/classes.h"
#include "engines/suppression/cpu/strips.h"
#include "engines/suppression/cpu/suppressor.h"
#include "engines/suppression/portable/score_order.h"
#include "ops/nms/cpu/crowd.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Candidate = Suppressor::Candidate;

struct Member {
  int32_t box;
  bool is_undecided;
};
using Members = std::vector<Member>;

class GreedySuppression {
 public:
  explicit GreedySuppression(const SuppressionJob& job)
      : job_(job), count_(job.boxes.size[0]), classes_(job.classes, count_) {}

  /// Returns how many boxes it kept.
  int64_t run() {
    std::optional<int64_t> kept_of_crowd;
    const auto choose_route = [&]<typename Overlap>(const Overlap& overlap) {
      dispatch_box_type<Overlap>(job_.boxes.element, [&]<typename T>(T) {
        cut_into_strips<T>(overlap);
        if constexpr (!Overlap::kIsCostly) {
          if (strips_.empty() && is_crowd<T>(overlap)) kept_of_crowd = in_crowd<T>(overlap);
        }
      });
    };
    job_.measure.visit(choose_route, job_.rule.threshold);
    if (kept_of_crowd) return *kept_of_crowd;
    if (!strips_.empty()) return by_strips();

    const std::vector<int64_t> order = order_by_score(job_.scores);
    const auto suppressor = Suppressor::make(job_.measure, job_.rule, job_.boxes, classes_.sizes, count_);
    suppressor->offer(
        count_, [&](int64_t rank) { return Candidate{order[rank], classes_.of(order[rank])}; },
        [&](const Candidate& candidate, int64_t place) { job_.kept[place] = candidate.box; });
    return suppressor->kept_count();
  }

 private:
  template <typename T>
  static std::span<const T> numbers_of(const View& view) {
    return {view.as<T>(), size_t(view.elements())};
  }

  template <typename T, typename Overlap>
  bool is_crowd(const Overlap& overlap) const {
    const SuppressionRule& rule = job_.rule;
    if (!(rule.is_greedy && rule.threshold >= 0 && classes_.sizes.size() == 1 && count_ < INT32_MAX / 2 &&
          job_.scores.element == kElementOf<T>)) {
      return false;
    }
    const bool is_likely = Crowd<Overlap, T>::is_likely(overlap, rule.threshold, numbers_of<T>(job_.boxes));
    return takes_route(Route::kCrowd, is_likely) && Crowd<Overlap, T>::can_rank(numbers_of<T>(job_.scores));
  }

  template <typename T, typename Overlap>
  int64_t in_crowd(const Overlap& overlap) const {
    Crowd<Overlap, T> crowd(overlap, job_.rule.threshold, numbers_of<T>(job_.boxes), numbers_of<T>(job_.scores));
    int64_t kept_count = crowd.thin_out(job_.kept, job_.rule.max_output);
    if (kept_count == job_.rule.max_output) return kept_count;
    Members rest;
    for (const int32_t box : crowd.rest()) rest.push_back({box, false});
    if (!rest.empty()) suppress_among(rest, job_.rule.max_output - kept_count);
    for (const Member member : rest) job_.kept[kept_count++] = member.box;
    return kept_count;
  }

  /// Fills `strips_` and `missing_votes_`, if strips pay.
  template <typename T, typename Overlap>
  void cut_into_strips(const Overlap& overlap) {
    // The spatial index for so many boxes fits the L2 cache.
    constexpr int64_t kBoxesPerStrip = tuning::kL2Bytes / (4 * Overlap::kFields * sizeof(float));
    // Strips cannot stop early, and each has a table of all classes.
    const int64_t wanted =
        std::min(count_, job_.rule.max_output * 4) / std::max(kBoxesPerStrip, 4 * std::ssize(classes_.sizes));
    if (!(job_.rule.threshold >= 0 && count_ <= INT32_MAX && takes_route(Route::kStrips, wanted > 2))) return;
    const std::span<const T> rows = numbers_of<T>(job_.boxes);
    const Strips<Overlap, T> cuts(overlap, rows, std::max<int64_t>(round_up(wanted, 2), 2));
    if (cuts.count() <= 1) return;
    reserve_strips(cuts.count());
    for (int32_t index = 0; index < count_; ++index) {
      const auto box = overlap.from_row(&rows[int64_t{index} * Overlap::kColumns]);
      add_to_strips(index, Overlap::competes(box, job_.rule.threshold) ? cuts.of(box) : Range{0, 0});
    }
  }

  void reserve_strips(int64_t strips) {
    strips_.resize(strips);
    for (Members& members : strips_) members.reserve(3 * count_ / 2 / strips);
    missing_votes_.resize(count_);
  }

  FOVEAL_INLINE void add_to_strips(int32_t box, Range strips) {
    missing_votes_[box] = uint16_t(strips.size());
    for (int64_t strip = strips.begin; strip < strips.end; ++strip) {
      strips_[strip].emplace_back() = {box, strips.size() > 1 && job_.rule.is_greedy};
    }
  }

  /// A box must survive in all of its strips. The undecided ones then go through NMS among themselves.
  int64_t by_strips() {
    run_tasks(std::ssize(strips_), workers_for(200.0 * double(count_)),
              [&](int64_t strip) { suppress_among(strips_[strip]); });

    uint16_t* missing_votes = missing_votes_.data();
    std::vector<uint8_t> is_undecided(count_);
    for (const Members& members : strips_) {
      for (const Member member : members) --missing_votes[member.box], is_undecided[member.box] |= member.is_undecided;
    }
    Members undecided = boxes_where([&](int32_t box) { return is_undecided[box] & (missing_votes[box] == 0); });
    for (const Member member : undecided) missing_votes[member.box] = 1;
    suppress_among(undecided);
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
    dispatch_compute_type(job_.scores.element, [&]<typename Score>(Score) {
      std::vector<Score> scores(members.size());
      for (size_t i = 0; i < members.size(); ++i) scores[i] = job_.scores.as<Score>()[members[i].box];
      order = order_by_score({scores.data(), kElementOf<Score>, 1, {std::ssize(scores)}, {1}});
    });
    return order;
  }

  /// Leaves the best `most` members that survive among themselves, by falling score. They must come in the order of
  /// their indices.
  void suppress_among(Members& members, int64_t most = INT64_MAX) const {
    const int64_t count = std::ssize(members), bytes = job_.boxes.size[1] * bytes_of(job_.boxes.element);
    const Buffer<char> rows(count * bytes);
    std::vector<int64_t> class_sizes(classes_.sizes.size());
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&rows[i * bytes], job_.boxes.as<char>() + members[i].box * bytes, bytes);
      ++class_sizes[classes_.of(members[i].box)];
    }
    View boxes = job_.boxes;
    boxes.data = rows.data();
    boxes.size[0] = count;
    const std::vector<int64_t> order = order_of(members);
    const auto candidate_at = [&](int64_t rank) {
      const Member member = members[order[rank]];
      return Candidate{order[rank], classes_.of(member.box), member.is_undecided};
    };
    Members survivors;
    Suppressor::make(job_.measure, {job_.rule.threshold, std::min(count, most), job_.rule.is_greedy}, boxes,
                     class_sizes, count,
                     /*sees_all=*/std::ranges::none_of(members, &Member::is_undecided))
        ->offer(count, candidate_at, [&](const Candidate& kept, int64_t /*place*/) {
          survivors.push_back({members[kept.box].box, kept.is_undecided});
        });
    members = std::move(survivors);
  }

  const SuppressionJob& job_;
  int64_t count_;
  Classes classes_;
  std::vector<Members> strips_;
  std::vector<uint16_t> missing_votes_;  // for each box, how many of its strips have yet to keep it
};

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const SuppressionJob& job) {
  *job.kept_count = GreedySuppression(job).run();
}

}  // namespace foveal::cpu::FOVEAL_ISA
