#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>
#include <vector>

#include "core/cpu/memory.h"
#include "core/cpu/simd.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Any number of lists of boxes in one pool. A list is a chain of chunks, each of which holds a vector's worth of
/// boxes.
template <typename Overlap, typename T>
class BoxLists {
 public:
  using Box = typename Overlap::template Box<T>;
  using Boxes = typename Overlap::template Box<Vec<T>>;

  struct List {
    int64_t head = -1;  // the newest chunk, and the only one with spare lanes
    int64_t size = 0;
  };

  explicit BoxLists(int64_t expected_chunks) : capacity_(expected_chunks), chunks_(expected_chunks) {
    next_.reserve(expected_chunks);
  }

  int64_t bytes() const { return std::ssize(next_) * int64_t{sizeof(Chunk)}; }

  FOVEAL_INLINE static Boxes broadcast(const Box& box) {
    const auto fields = std::bit_cast<Fields>(box);
    return boxes_of([&](int field) { return Vec<T>(fields[field]); });
  }

  FOVEAL_INLINE void add(List& list, const Box& box) {
    const int64_t lane = list.size++ % kLanes<T>;
    if (lane == 0) list.head = new_chunk(list.head);
    const auto fields = std::bit_cast<Fields>(box);
    for (int field = 0; field < kFields; ++field) chunks_[list.head].lanes[field][lane] = fields[field];
  }

  /// Calls `visit(Boxes)` for each chunk until it returns true, and returns whether it did. Spare lanes hold NaN.
  template <typename Visit>
  FOVEAL_INLINE bool any_chunk(const List& list, const Visit& visit) const {
    for (int64_t index = list.head; index >= 0; index = next_[index]) {
      if (visit(boxes_of([&](int field) { return load<T>(chunks_[index].lanes[field]); }))) return true;
    }
    return false;
  }

  std::vector<Box> contents(const List& list) const {
    std::vector<Box> boxes;
    for (int64_t index = list.head, left = list.size; left > 0; --left) {
      const int64_t lane = (left - 1) % kLanes<T>;
      Fields fields;
      for (int field = 0; field < kFields; ++field) fields[field] = chunks_[index].lanes[field][lane];
      boxes.push_back(std::bit_cast<Box>(fields));
      if (lane == 0) index = next_[index];
    }
    return boxes;
  }

  FOVEAL_INLINE void prefetch_head(const List& list) const {
    const auto* lanes = reinterpret_cast<const T*>(chunks_.data());
    for (int field = 0; field < kFields; ++field) prefetch(lanes, (list.head * kFields + field) * kLanes<T>);
    prefetch(next_.data(), list.head);
  }

 private:
  static constexpr int kFields = Overlap::kFields;
  using Fields = std::array<T, kFields>;

  struct Chunk {
    T lanes[kFields][kLanes<T>];
  };

  template <typename Field>
  FOVEAL_INLINE static Boxes boxes_of(const Field& field) {
    return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
      return Boxes{field(kIndex)...};
    }(std::make_integer_sequence<int, kFields>());
  }

  int64_t new_chunk(int64_t next) {
    const int64_t index = std::ssize(next_);
    if (index == capacity_) {
      capacity_ *= 2;
      Buffer<Chunk> larger(capacity_);
      std::copy_n(chunks_.data(), index, larger.data());
      chunks_ = std::move(larger);
    }
    next_.push_back(next);
    for (T* lanes : chunks_[index].lanes) store(lanes, Vec<T>(std::numeric_limits<T>::quiet_NaN()));
    return index;
  }

  int64_t capacity_;
  Buffer<Chunk> chunks_;
  std::vector<int64_t> next_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
