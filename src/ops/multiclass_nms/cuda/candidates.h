// Finds the scores above the threshold, and sorts them lazily.
//
// Most scores are far below the threshold, so only the others are listed. Greedy NMS usually has its max_output boxes
// long before that list ends, so a block sorts only the next best few thousand at a time.
#pragma once

#include "core/cuda/block_collectives.h"
#include "core/cuda/variants.h"
#include "geometry/overlap.h"

namespace foveal::cuda {

/// A candidate's position in the order of an image's scores. Ties go to the lower place.
struct Rank {
  FOVEAL_PORTABLE bool operator<(const Rank& other) const {
    return key < other.key || (key == other.key && place < other.place);
  }

  uint64_t key;   // a descending_key()
  int32_t place;  // box * classes + class
};

/// The candidates of each image, in no particular order.
struct CandidateLists {
  FOVEAL_PORTABLE Rank at(int64_t image, int32_t index) const {
    const int64_t slot = image * room + index;
    return {has_wide_keys ? load(static_cast<uint64_t*>(keys) + slot) : load(static_cast<uint32_t*>(keys) + slot),
            load(places + slot)};
  }

  void* keys;
  int32_t *places, *counts;
  int32_t room;  // for each image
  bool has_wide_keys;
};

/// A block reads kScores of one image in their order in memory, and appends its candidates with one atomic.
template <typename Score>
struct ListCandidates : Kernel {
  static constexpr int kPerThread = 8, kScores = kPerThread * kThreads;
  using Key = decltype(geometry::descending_key(Score{}));

  struct Shared {
    BlockScan<kThreads> scan;
    int32_t start;
  };

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    uint32_t image = block_index();
    const int32_t first = parts.take(image) * kScores + thread_index();
    Score own[kPerThread];
    int32_t places[kPerThread], count = 0, total = 0;
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kPerThread; ++i) {
      auto outer = uint32_t(first + i * kThreads);
      const bool exists = outer < uint32_t(lists.room);
      const int32_t inner = inner_axis.take(outer);
      const int32_t box = has_boxes_innermost ? inner : int32_t(outer),
                    label = has_boxes_innermost ? int32_t(outer) : inner;
      own[i] = exists ? read_any<Score>(scores, offset_in<int64_t>(scores, image, box, label, 0)) : threshold;
      places[i] = box * int32_t(scores.size[2]) + label;
      count += own[i] > threshold ? 1 : 0;
    }
    const int32_t before = shared.scan.exclusive_sum(count, total);
    if (total == 0) return;
    if (thread_index() == 0) shared.start = atomic_add(lists.counts + image, total);
    sync_threads();
    int64_t slot = int64_t{image} * lists.room + shared.start + before;
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kPerThread; ++i) {
      if (!(own[i] > threshold)) continue;
      store(static_cast<Key*>(lists.keys) + slot, geometry::descending_key(own[i]));
      store(lists.places + slot++, places[i]);
    }
  }

  View scores;
  Score threshold;
  bool has_boxes_innermost;
  Axis<uint32_t> parts, inner_axis;
  CandidateLists lists;
};

/// The next best candidates of one image, sorted in dynamic shared memory. All threads of the block use it together.
template <int kThreads>
class SortedBatch {
 public:
  static constexpr int64_t kBytesPerSlot = sizeof(uint64_t) + sizeof(int32_t);

  /// `slots` must be above kThreads.
  FOVEAL_PORTABLE explicit SortedBatch(int slots) : slots_(slots) {}

  FOVEAL_PORTABLE int size() const { return size_; }
  FOVEAL_PORTABLE Rank operator[](int slot) const { return {keys()[slot], places()[slot]}; }

  /// Replaces the batch with the one that follows it. It is empty at the end of the list.
  FOVEAL_PORTABLE void advance(const CandidateLists& lists, int64_t image, BlockScan<kThreads>& scan) {
    const int32_t count = load(lists.counts + image);
    const Rank last = size_ > 0 ? (*this)[size_ - 1] : Rank{0, -1};
    Rank bound{UINT64_MAX, INT32_MAX};
    size_ = 0;
    for (int32_t first = 0; first < count && taken_ < count; first += kThreads) {
      const Rank own = first + thread_index() < count ? lists.at(image, first + thread_index()) : last;
      const bool is_taken = last < own && own < bound;
      int32_t total = 0;
      const int32_t slot = size_ + scan.exclusive_sum(is_taken ? 1 : 0, total);
      if (is_taken) put(slot, own);
      size_ += total;
      sync_threads();
      if (size_ + kThreads <= slots_) continue;
      // Keeps the better part, and from here on takes only what beats its last.
      sort();
      size_ = geometry::lesser(slots_ / 2, slots_ - kThreads);
      bound = (*this)[size_ - 1];
    }
    sort();
    taken_ += size_;
  }

 private:
  FOVEAL_PORTABLE static uint64_t* keys() { return dynamic_shared<uint64_t>(); }
  FOVEAL_PORTABLE int32_t* places() const { return reinterpret_cast<int32_t*>(keys() + slots_); }
  FOVEAL_PORTABLE void put(int slot, const Rank& rank) const { keys()[slot] = rank.key, places()[slot] = rank.place; }

  /// A bitonic sort, whose cost follows the size, as that of CUB's block sorts does not. All its comparators point the
  /// same way, so those that reach beyond the end can be left out.
  FOVEAL_PORTABLE void sort() const {
    for (int run = 2; run < 2 * size_; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        for (int pair = thread_index(); pair < size_; pair += kThreads) {
          const int low = 2 * pair - (pair & (distance - 1)), high = low ^ (2 * distance == run ? run - 1 : distance);
          if (low >= size_) break;
          if (high >= size_) continue;
          if (const Rank a = (*this)[low], b = (*this)[high]; b < a) put(low, b), put(high, a);
        }
        sync_threads();
      }
    }
  }

  int slots_, size_ = 0;
  int32_t taken_ = 0;
};

}  // namespace foveal::cuda
