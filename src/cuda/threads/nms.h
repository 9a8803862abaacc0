// NMS takes the boxes by falling score, a *round* at a time. So it needs a bit for each pair in a round, and not for
// each pair of boxes, and nothing returns to the host until the end.
#pragma once

#include "cuda/threads/sums.h"
#include "geometry/overlap.h"

namespace foveal::cuda {

/// Keys whose rising order is that of falling scores.
template <typename T>
struct RankThread {
  FOVEAL_PORTABLE void operator()(int64_t box) const {
    keys[box] = int64_t(uint64_t(geometry::rank_key(scores[box])) ^ (1ULL << 63));
  }

  const T* scores;
  int64_t* keys;
};

struct NmsRound {
  static constexpr int64_t kBoxes = 1024, kWords = kBoxes / 32;
  /// The boxes that earlier rounds kept are cut into this many slices, each with a thread for every candidate.
  static constexpr int64_t kSlices = 64;

  const int64_t* candidates;
  int64_t count, max_output;
  int64_t *kept, *kept_count;
  unsigned* overlaps;    // [candidate][word]: the later candidates that it would suppress
  unsigned* suppressed;  // [word]: by earlier rounds. All clear between rounds.
};

template <typename T>
struct OverlapThread {
  static constexpr int64_t kThreadsPerCandidate = NmsRound::kWords + NmsRound::kSlices;

  FOVEAL_PORTABLE void operator()(int64_t part) const {
    const int64_t candidate = take_axis(part, round.count), box = round.candidates[candidate];
    if (*round.kept_count == round.max_output) return;
    const auto own = geometry::Box<T>::at(boxes, box);
    const auto overlaps = [&](int64_t other) {
      if (classes != nullptr && classes[other] != classes[box]) return false;
      return geometry::intersection_over_union(own, geometry::Box<T>::at(boxes, other)) > threshold;
    };
    if (part < NmsRound::kWords) {
      unsigned bits = 0;
      for (int64_t later = geometry::greater(32 * part, candidate + 1);
           later < geometry::lesser(32 * part + 32, round.count); ++later) {
        bits |= unsigned(overlaps(round.candidates[later])) << (later % 32);
      }
      round.overlaps[candidate * NmsRound::kWords + part] = bits;
      return;
    }
    for (int64_t i = part - NmsRound::kWords; i < *round.kept_count; i += NmsRound::kSlices) {
      if (overlaps(round.kept[i]))
        return static_cast<void>(atomicOr(round.suppressed + candidate / 32, 1U << (candidate % 32)));
    }
  }

  NmsRound round;
  const T* boxes;
  const int64_t* classes;
  T threshold;
};

/// The one step that is serial: a single thread walks through a round's bits.
struct ResolveThread {
  FOVEAL_PORTABLE void operator()(int64_t /*thread*/) const {
    unsigned suppressed[NmsRound::kWords];
    for (int word = 0; word < NmsRound::kWords; ++word) {
      suppressed[word] = round.suppressed[word];
      round.suppressed[word] = 0;
    }
    int64_t kept = *round.kept_count;
    for (int64_t candidate = 0; candidate < round.count && kept < round.max_output; ++candidate) {
      if ((suppressed[candidate / 32] >> (candidate % 32) & 1) != 0) continue;
      round.kept[kept++] = round.candidates[candidate];
      for (int word = 0; word < NmsRound::kWords; ++word)
        suppressed[word] |= round.overlaps[candidate * NmsRound::kWords + word];
    }
    *round.kept_count = kept;
  }

  NmsRound round;
};

}  // namespace foveal::cuda
