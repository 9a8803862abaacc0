#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "core/cpu/simd.h"
#include "core/portable/memory.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A pool of linked lists of boxes. Each node is a *chunk* of kLanes boxes in structure-of-arrays layout. A list's
/// handle is the index of its first chunk, so reading a short list needs no pointer chasing.
template <typename Overlap, typename T>
class BoxLists {
 public:
  using Box = typename Overlap::template Box<T>;
  using Boxes = typename Overlap::template Box<Vec<T>>;
  using List = int64_t;

  explicit BoxLists(int64_t expected_chunks) : capacity_(expected_chunks), chunks_(expected_chunks) {}

  int64_t bytes() const { return count_ * int64_t{sizeof(Chunk)}; }

  /// Creates `count` empty lists with consecutive handles, and returns the first.
  __attribute__((noinline)) List make_lists(int64_t count) {
    if (count_ + count > capacity_) {
      capacity_ = 2 * (count_ + count);
      Buffer<Chunk> larger(capacity_);
      std::copy_n(chunks_.data(), count_, larger.data());
      chunks_ = std::move(larger);
    }
    for (List list = count_; list < count_ + count; ++list) clear(list);
    return std::exchange(count_, count_ + count);
  }

  FOVEAL_INLINE void clear(List list) {
    Chunk& first = chunks_[list];
    for (T* lanes : first.lanes) store(lanes, Vec<T>(std::numeric_limits<T>::quiet_NaN()));
    first.next = -1;
    first.last = list;
    first.size = 0;
  }

  FOVEAL_INLINE int64_t size(List list) const { return chunks_[list].size; }

  FOVEAL_INLINE void add(List list, const Box& box) {
    const auto lane = uint64_t(chunks_[list].size++) % kLanes<T>;
    if (lane == 0 && size(list) > 1) {
      const int64_t added = make_lists(1);
      chunks_[std::exchange(chunks_[list].last, added)].next = added;
    }
    const auto fields = std::bit_cast<Fields>(box);
    Chunk& last = chunks_[chunks_[list].last];
    for (int field = 0; field < kFields; ++field) last.lanes[field][lane] = fields[field];
  }

  FOVEAL_INLINE Boxes first_chunk(List list) const {
    return struct_of<Boxes, T>([&](int field) { return load<T>(chunks_[list].lanes[field]); });
  }

  /// Calls `visit(Boxes)` for each chunk from the oldest on, until it returns true, and returns whether it did. Spare
  /// lanes hold NaN.
  template <typename Visit>
  FOVEAL_INLINE bool any_chunk(List list, const Visit& visit) const {
    do {
      if (visit(first_chunk(list))) return true;
      list = chunks_[list].next;
    } while (list >= 0);
    return false;
  }

  /// `visit(Box)` may add to other lists.
  template <typename Visit>
  void for_each_box(List list, const Visit& visit) const {
    for (int64_t index = 0, count = size(list); index < count; ++index) {
      if (index > 0 && index % kLanes<T> == 0) list = chunks_[list].next;
      Fields fields;
      for (int field = 0; field < kFields; ++field) fields[field] = chunks_[list].lanes[field][index % kLanes<T>];
      visit(std::bit_cast<Box>(fields));
    }
  }

  FOVEAL_INLINE void prefetch_first(List list) const {
    const auto* bytes = reinterpret_cast<const char*>(&chunks_[list]);
    for (int64_t offset = 0; offset < int64_t{sizeof(Chunk)}; offset += tuning::kCacheLine) prefetch(bytes, offset);
  }

 private:
  static constexpr int kFields = Overlap::kFields;
  using Fields = std::array<T, kFields>;

  struct alignas(tuning::kCacheLine) Chunk {
    T lanes[kFields][kLanes<T>];
    int64_t next;
    int64_t last, size;  // of the list, in its first chunk
  };

  int64_t capacity_, count_ = 0;
  Buffer<Chunk> chunks_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
