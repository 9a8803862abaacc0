#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "core/cpu/simd.h"
#include "core/portable/memory.h"
#include "core/routes.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The first steps of greedy NMS, where boxes crowd around a few objects. Each step takes the best box, and one sweep
/// over the others removes those that it suppresses and finds the next best score. Most boxes are thus never sorted,
/// and cause no branch. The boxes that are left when sweeps stop paying are an NMS problem of their own.
template <typename Overlap, typename T>
class Crowd {
 public:
  /// Whether, in a sample, so many pairs suppress each other that the first sweeps will pay.
  static bool is_likely(const Overlap& overlap, double threshold, std::span<const T> rows) {
    constexpr int64_t kSample = 32;
    const int64_t count = std::ssize(rows) / Overlap::kColumns, step = count / kSample * Overlap::kColumns;
    if (count < 2 * kSample) return false;
    Box sample[kSample];
    T fields[kFields][kSample];
    for (int64_t i = 0; i < kSample; ++i) {
      sample[i] = overlap.from_row(&rows[i * step]);
      for (int field = 0; field < kFields; ++field) fields[field][i] = std::bit_cast<Fields>(sample[i])[field];
    }
    const Vec<T> limit(geometry::largest_not_above<T>(threshold));
    int64_t removed = -kSample;  // each box suppresses itself
    for (int64_t first = 0; first < kSample; first += kLanes<T>) {
      const auto boxes = struct_of<Boxes, T>([&](int field) { return load<T>(&fields[field][first]); });
      for (const Box& box : sample)
        removed += std::popcount(movemask(overlap.between(broadcast_fields<Boxes, T>(box), boxes) > limit));
    }
    const double margin = count < 512 ? 4 : 1.5;  // among few boxes, a sweep's fixed cost counts too
    return double(removed * kVectorsPerSortedBox) >= margin * kSample * kSample / kLanes<T>;
  }

  /// NaN marks the boxes that are gone, so it cannot be a score.
  static bool can_rank(std::span<const T> scores) {
    return std::ranges::count_if(scores, [](T score) { return std::isnan(score); }) == 0;
  }

  /// `rows` is (K, kColumns).
  Crowd(const Overlap& overlap, double threshold, std::span<const T> rows, std::span<const T> scores)
      : overlap_(overlap),
        threshold_(geometry::largest_not_above<T>(threshold)),
        stride_(round_up(std::ssize(scores), kLanes<T>)),
        numbers_((kFields + 1) * stride_),
        indices_(stride_),
        places_(stride_ + 1),
        left_(std::ssize(scores)) {
    for (int64_t i = 0; i < left_; ++i) {
      const auto fields = std::bit_cast<Fields>(overlap.from_row(&rows[i * Overlap::kColumns]));
      for (int field = 0; field < kFields; ++field) column(field)[i] = fields[field];
      indices_[i] = int32_t(i);
    }
    std::ranges::copy(scores, column(kScores));
    pad();
  }

  /// Writes the indices of up to `most` kept boxes, and returns how many.
  FOVEAL_FLATTEN int64_t thin_out(int64_t* kept, int64_t most) {
    Vec<T> highest(-INFINITY);
    for (int64_t i = 0; i < size_; i += kLanes<T>) highest = max_unless_nan(highest, load<T>(column(kScores) + i));
    // One unlucky box does not end the sweeps, and early gains do not prolong them.
    int64_t count = 0, credit = kSpareSweeps * size_ / kLanes<T>;
    while (count < most && left_ > 0 && credit > 0) {
      const int64_t best = first_with(reduce_max(highest)), before = left_, vectors = size_ / kLanes<T>;
      kept[count++] = indices_[best];
      highest = sweep(best);
      credit = std::min(credit + (before - left_) * kVectorsPerSortedBox - vectors, kSpareSweeps * vectors);
      if (2 * left_ < size_ && size_ > 4 * kLanes<T>) compact();
    }
    return count;
  }

  /// The boxes that are neither kept nor suppressed, in the order of their indices.
  std::span<const int32_t> rest() {
    compact();
    return {indices_.data(), size_t(left_)};
  }

 private:
  static constexpr int kFields = Overlap::kFields, kScores = kFields;
  /// Sorting a box and looking for its neighbours costs as much as sweeping this many vectors.
  static constexpr int64_t kVectorsPerSortedBox = 8, kSpareSweeps = 8;
  using Box = typename Overlap::template Box<T>;
  using Boxes = typename Overlap::template Box<Vec<T>>;
  using Fields = std::array<T, kFields>;

  FOVEAL_INLINE T* column(int field) const { return numbers_.data() + field * stride_; }

  void pad() {
    size_ = round_up(left_, kLanes<T>);
    for (int field = 0; field <= kScores; ++field) std::fill(column(field) + left_, column(field) + size_, T(NAN));
  }

  int64_t first_with(T score) const {
    for (int64_t i = 0;; i += kLanes<T>) {
      if (const uint32_t lanes = movemask(load<T>(column(kScores) + i) == Vec<T>(score)); lanes != 0)
        return i + std::countr_zero(lanes);
    }
  }

  /// Removes the box at `place` and all that it suppresses. Returns the highest score left in each lane.
  Vec<T> sweep(int64_t place) {
    const Overlap overlap = overlap_;
    const T* const fields = column(0);
    T* const scores = column(kScores);
    const int64_t stride = stride_, size = size_;
    const auto taken = struct_of<Boxes, T>([&](int field) { return Vec<T>(fields[field * stride + place]); });
    const Vec<T> threshold(threshold_);
    scores[place] = NAN;
    Vec<T> highest(-INFINITY);
    int64_t left = 0;
    for (int64_t i = 0; i < size; i += kLanes<T>) {
      const auto boxes = struct_of<Boxes, T>([&](int field) { return load<T>(fields + field * stride + i); });
      const Vec<T> score = select_less(threshold, overlap.between(taken, boxes), Vec<T>(NAN), load<T>(scores + i));
      store(scores + i, score);
      highest = max_unless_nan(highest, score);
      left += std::popcount(movemask(score >= Vec<T>(-INFINITY)));
    }
    left_ = left;
    tally("comparisons of boxes", size);
    return highest;
  }

  void compact() {
    int32_t* const places = places_.data();
    int64_t count = 0;
    for (int32_t i = 0; i < size_; ++i) places[count] = i, count += std::isnan(column(kScores)[i]) ? 0 : 1;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t from = places[i];
      FOVEAL_UNROLL
      for (int field = 0; field <= kScores; ++field) column(field)[i] = column(field)[from];
      indices_[i] = indices_[from];
    }
    pad();
  }

  Overlap overlap_;
  T threshold_;
  int64_t stride_;
  Buffer<T> numbers_;  // [field][box], and then the scores, which are NaN for boxes that are gone
  Buffer<int32_t> indices_, places_;
  int64_t left_, size_ = 0;  // the boxes that are not gone, and those that a sweep reads
};

}  // namespace foveal::cpu::FOVEAL_ISA
