#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "core/portable/memory.h"
#include "engines/suppression/job.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The loop of greedy NMS. It takes boxes by falling score, and keeps each unless an earlier one of its class overlaps
/// it too much. All that depends on the box format and type is behind filter(), and so is compiled once.
///
/// If it sees only a part of the scene, some boxes stay *undecided*: those that a box outside may suppress, and those
/// that only an undecided one overlaps too much. They are passed on with the kept ones, and suppress nothing.
class Suppressor {
 public:
  static constexpr int64_t kBatch = 32;

  struct Candidate {
    int64_t box, class_index;
    bool is_undecided = false;
  };

  /// `boxes` is (K, k) and contiguous. The sizes only set the capacity of the spatial index.
  static std::unique_ptr<Suppressor> make(const geometry::Measure& measure, const SuppressionRule& rule,
                                          const View& boxes, std::span<const int64_t> class_sizes,
                                          int64_t most_candidates, bool sees_all = true);
  virtual ~Suppressor() = default;

  int64_t kept_count() const { return kept_count_; }
  bool is_full() const { return kept_count_ == rule_.max_output; }

  /// Offers `candidate_at(0)` to `candidate_at(count - 1)`, and calls `keep(candidate, its rank among the kept)`.
  template <typename CandidateAt, typename Keep>
  void offer(int64_t count, const CandidateAt& candidate_at, const Keep& keep) {
    for (int64_t first = 0; first < count && !is_full(); first += kBatch) {
      Candidate batch[kBatch];
      const int64_t size = std::min(kBatch, count - first), before = kept_count_;
      for (int64_t i = 0; i < size; ++i) batch[i] = candidate_at(first + i);
      for (int64_t i = first + kBatch; exceeds_cache_ && i < std::min(first + 2 * kBatch, count); ++i) {
        prefetch(boxes_, candidate_at(i).box * bytes_per_box_);
      }
      filter(batch, size);
      offered_ += size;
      for (int64_t i = before; i < kept_count_; ++i) keep(batch[i - before], i);
    }
  }

 protected:
  Suppressor(const SuppressionRule& rule, const View& boxes)
      : rule_(rule), boxes_(boxes.as<char>()), bytes_per_box_(boxes.size[1] * bytes_of(boxes.element)) {}

  /// Moves the candidates that are kept to the front, and counts them.
  virtual void filter(Candidate* batch, int64_t count) = 0;

  SuppressionRule rule_;
  int64_t offered_ = 0, kept_count_ = 0;
  bool exceeds_cache_ = false;  // whether the spatial index does

 private:
  const char* boxes_;
  int64_t bytes_per_box_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
