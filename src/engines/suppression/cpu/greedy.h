// Greedy suppression: by falling score, a box is kept unless a kept one of its class overlaps it too much.
#pragma once

#include <c10/util/flat_hash_map.h>
#include <vector>

#include "engines/suppression/cpu/neighbours.h"
#include "engines/suppression/cpu/score_order.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The classes, renumbered from 0.
struct Classes {
  Classes(const int64_t* labels, int64_t count) {
    if (labels == nullptr) {
      sizes = {count};
      return;
    }
    ska::flat_hash_map<int64_t, int64_t> numbers;
    numbers_of_boxes.resize(count);
    for (int64_t box = 0; box < count; ++box) {
      const auto [entry, is_new] = numbers.emplace(labels[box], std::ssize(sizes));
      if (is_new) sizes.push_back(0);
      ++sizes[numbers_of_boxes[box] = entry->second];
    }
  }

  int64_t of(int64_t box) const { return numbers_of_boxes.empty() ? 0 : numbers_of_boxes[box]; }

  std::vector<int64_t> numbers_of_boxes, sizes;
};

/// Returns how many boxes it kept.
template <typename T, typename Overlap>
int64_t suppress_greedily(const SuppressionJob<Overlap>& job) {
  constexpr int64_t kBatch = 16;
  const Classes classes(job.classes, job.boxes.size[0]);
  const std::vector<int64_t> order = order_by_score(job.scores);
  const T* rows = job.boxes.template as<T>();
  const auto box_at = [&](int64_t rank) { return Overlap::from_row(rows + order[rank] * Overlap::kColumns); };
  const Vec<T> threshold(geometry::largest_not_above<T>(job.threshold));
  Neighbours<Overlap, T> kept(job, classes.sizes);
  int64_t count = 0, comparisons = 0;
  for (int64_t rank = 0; rank < std::ssize(order) && count < job.max_output; ++rank) {
    if (rank % kBatch == 0 && rank + 3 * kBatch <= std::ssize(order) && kept.exceeds_cache()) {
      for (int64_t next = rank + kBatch; next < rank + 2 * kBatch; ++next) {
        prefetch(rows, Overlap::kColumns * order[next + kBatch]);
        kept.prepare(box_at(next), classes.of(order[next]));
      }
    }
    // A box that does not compete is not stored, so that a scene full of them stays linear.
    if (const auto box = box_at(rank); Overlap::competes(box, job.threshold)) {
      const auto candidate = BoxLists<Overlap, T>::broadcast(box);
      const auto suppresses = [&](const auto& others) __attribute__((always_inline)) {
        comparisons += kLanes<T>;
        return any_greater(Overlap::between(others, candidate), threshold);
      };
      if (kept.any_near(box, classes.of(order[rank]), suppresses)) continue;
      kept.add(box, classes.of(order[rank]));
    }
    job.kept[count++] = order[rank];
  }
  tally("comparisons of boxes", comparisons);
  return count;
}

}  // namespace foveal::cpu::FOVEAL_ISA
