#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/memory.h"
#include "cpu/simd.h"
#include "geometry/overlap.h"

namespace foveal::cpu::FOVEAL_ISA {

using geometry::Box;

/// Any number of lists of boxes in one pool. A list is a chain of chunks that each fill a vector.
template <typename T>
class BoxLists {
 public:
  struct List {
    int64_t head = -1;  // the newest chunk, and the only one with spare lanes
    int64_t size = 0;
  };

  BoxLists(double iou_threshold, int64_t expected_chunks)
      : threshold_(geometry::largest_not_above<T>(iou_threshold)),
        capacity_(expected_chunks),
        chunks_(expected_chunks) {
    next_.reserve(expected_chunks);
  }

  int64_t bytes() const { return std::ssize(next_) * int64_t{sizeof(Chunk)}; }

  FOVEAL_INLINE void add(List& list, const Box<T>& box) {
    const int64_t lane = list.size++ % kLanes<T>;
    if (lane == 0) list.head = new_chunk(list.head);
    Chunk& chunk = chunks_[list.head];
    chunk.x1[lane] = box.x1;
    chunk.y1[lane] = box.y1;
    chunk.x2[lane] = box.x2;
    chunk.y2[lane] = box.y2;
    chunk.area[lane] = box.area;
  }

  FOVEAL_INLINE bool suppresses(const List& list, const Box<Vec<T>>& candidate) const {
    for (int64_t index = list.head; index >= 0; index = next_[index]) {
      const Chunk& chunk = chunks_[index];
      const Box<Vec<T>> kept{load<T>(chunk.x1), load<T>(chunk.y1), load<T>(chunk.x2), load<T>(chunk.y2),
                             load<T>(chunk.area)};
      if (any_greater(geometry::intersection_over_union(kept, candidate), Vec<T>(threshold_))) return true;
    }
    return false;
  }

  FOVEAL_INLINE void prefetch_head(const List& list) const {
    const auto* lanes = reinterpret_cast<const T*>(chunks_.data());
    for (int field = 0; field < kFields; ++field) prefetch(lanes, (list.head * kFields + field) * kLanes<T>);
    prefetch(next_.data(), list.head);
  }

 private:
  static constexpr int kFields = 5;

  struct Chunk {
    T x1[kLanes<T>], y1[kLanes<T>], x2[kLanes<T>], y2[kLanes<T>], area[kLanes<T>];
  };

  int64_t new_chunk(int64_t next) {
    const int64_t index = std::ssize(next_);
    if (index == capacity_) {
      capacity_ *= 2;
      Buffer<Chunk> larger(capacity_);
      std::copy_n(chunks_.data(), index, larger.data());
      chunks_ = std::move(larger);
    }
    next_.push_back(next);
    // A NaN area gives a NaN overlap, so spare lanes suppress nothing.
    Chunk& chunk = chunks_[index];
    for (T* lanes : {chunk.x1, chunk.y1, chunk.x2, chunk.y2}) store(lanes, Vec<T>(0));
    store(chunk.area, Vec<T>(std::numeric_limits<T>::quiet_NaN()));
    return index;
  }

  T threshold_;
  int64_t capacity_;
  Buffer<Chunk> chunks_;
  std::vector<int64_t> next_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
