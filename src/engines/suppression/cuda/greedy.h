// Greedy NMS in descending score order, in *rounds* of 1,024 boxes. The IoU bitmask covers only the pairs within a
// round, not all K x K pairs, and there is no host sync until the end.
#pragma once

#include <algorithm>

#include "core/cuda/atomics.h"
#include "engines/suppression/cuda/candidate.h"
#include "engines/suppression/cuda/score_order.h"
#include "engines/suppression/job.h"

namespace foveal::cuda {

template <typename Overlap, typename T>
struct Round {
  static constexpr int kBoxes = 1024, kGroups = kBoxes / kWarpSize;

  /// The state carried between kernel launches.
  struct State {
    unsigned suppressed[kGroups];  // bitmask of the candidates suppressed by earlier rounds
    int64_t kept_count;
  };

  Candidate<Overlap, T>*candidates, *kept_boxes;
  const int32_t* indices;  // of the candidates
  State* state;
  unsigned* overlaps;  // [group][candidate]: bitmask of the group's higher-ranked boxes that would suppress it
  int64_t* kept;
  int64_t max_output;
  int32_t first, count;  // the round's range in the sorted order
  T threshold;
  bool is_greedy;
  Overlap overlap;
};

/// Gathers the boxes into score order, and clears the state.
template <typename Overlap, typename T>
struct GatherCandidates : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const auto rank = global_thread_index<int64_t>();
    if (rank == 0) *all.state = {};
    if (rank >= all.count) return;
    const int64_t box = load(all.indices + rank);
    all.candidates[rank] = Candidate<Overlap, T>::of(all.overlap.from_row(rows + box * Overlap::kColumns),
                                                     classes != nullptr ? load(classes + box) : 0);
  }

  Round<Overlap, T> all;
  const T* rows;
  const int64_t* classes;
};

/// Each warp holds a *group* of 32 candidates, one per lane. It tests them against another group of the round, or
/// against a strided slice of the suppressing boxes from earlier rounds.
template <typename Overlap, typename T>
struct CompareCandidates : Kernel {
  using Box = Candidate<Overlap, T>;
  static constexpr int kGroups = Round<Overlap, T>::kGroups;

  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    const int32_t warp = global_thread_index<int32_t>() / kWarpSize, group = warp % groups, part = warp / groups;
    const int64_t kept_count = load(&round.state->kept_count);
    if (kept_count == round.max_output || part >= groups + slices || (part < groups && part > group)) return;
    const int32_t candidate = group * kWarpSize + lane_id();
    const Box own = Box::at(round.candidates + geometry::lesser(candidate, round.count - 1));
    if (part < groups) {
      unsigned bits = 0;
      for (int32_t i = 0; i < geometry::lesser(kWarpSize, round.count - part * kWarpSize); ++i) {
        bits |= unsigned(own.is_suppressed_by(Box::at(round.candidates + part * kWarpSize + i), round.overlap,
                                              round.threshold))
                << i;
      }
      return store(round.overlaps + part * round.kBoxes + candidate, part == group ? bits & lanemask_lt() : bits);
    }
    bool is_suppressed = false;
    const Box* earlier = round.is_greedy ? round.kept_boxes : round.candidates - round.first;
    for (int64_t i = part - groups; i < (round.is_greedy ? kept_count : round.first); i += slices) {
      is_suppressed |= own.is_suppressed_by(Box::at(earlier + i), round.overlap, round.threshold);
    }
    const unsigned bits = ballot(is_suppressed);
    if (bits != 0 && lane_id() == 0) atomic_or(round.state->suppressed + group, bits);
  }

  Round<Overlap, T> round;
  int32_t groups, slices;
};

/// Reduces the round's bitmask to the kept boxes. It runs as one block with a thread per candidate. The warps resolve
/// their groups in order, and publish the kept masks in shared memory.
template <typename Overlap, typename T>
struct ResolveRound : Kernel {
  static constexpr int kThreads = Round<Overlap, T>::kBoxes, kGroups = Round<Overlap, T>::kGroups;

  struct Shared {
    unsigned kept[kGroups];
  };

  FOVEAL_PORTABLE void operator()(Shared& shared) const {
    const int candidate = thread_index(), own_group = candidate / kWarpSize;
    const int64_t kept_before = round.state->kept_count;
    if (kept_before == round.max_output) return;
    bool is_alive = candidate < round.count && (round.state->suppressed[own_group] >> lane_id() & 1) == 0;
    unsigned suppressors[kGroups];
    FOVEAL_DEVICE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      suppressors[group] = is_alive && group <= own_group ? load(round.overlaps + group * kThreads + candidate) : 0;
      is_alive = is_alive && (round.is_greedy || suppressors[group] == 0);
    }

    int kept_count = 0, place = 0;
    FOVEAL_DEVICE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      if (group * kWarpSize >= round.count) break;
      if (group == own_group) {
        const unsigned kept = warp_nms(is_alive, suppressors[group]);
        if (lane_id() == 0) shared.kept[group] = kept;
        place = kept_count + popcount(kept & lanemask_lt());
      }
      sync_threads();
      is_alive = is_alive && (suppressors[group] & shared.kept[group]) == 0;
      kept_count += popcount(shared.kept[group]);
    }

    if (is_alive && kept_before + place < round.max_output) {
      store(round.kept + kept_before + place, int64_t{load(round.indices + candidate)});
      round.kept_boxes[kept_before + place] = Candidate<Overlap, T>::at(round.candidates + candidate);
    }
    if (candidate < kGroups) round.state->suppressed[candidate] = 0;
    if (candidate == 0) round.state->kept_count = geometry::lesser(kept_before + kept_count, round.max_output);
  }

  Round<Overlap, T> round;
};

/// Returns the number of kept boxes. Reading that back synchronises with the device.
template <typename T, typename Overlap>
int64_t suppress_greedily(Device device, const SuppressionJob& job, const Overlap& overlap) {
  using Boxes = Round<Overlap, T>;
  using Box = Candidate<Overlap, T>;
  const int64_t count = job.boxes.size[0];
  FOVEAL_CHECK(count < INT32_MAX, "nms: on a GPU there must be fewer than 2^31 boxes, but there are ", count);
  const Memory order = order_by_score(device, job.scores);
  constexpr int64_t kWords = Boxes::kGroups * Boxes::kBoxes;
  const Memory memory = allocate_bytes(
      device, (count + job.rule.max_output) * sizeof(Box) + kWords * sizeof(unsigned) + sizeof(typename Boxes::State));
  auto* candidates = static_cast<Box*>(memory.get());
  auto* overlaps = reinterpret_cast<unsigned*>(candidates + count + job.rule.max_output);
  const Boxes all{candidates,
                  candidates + count,
                  static_cast<const int32_t*>(order.get()),
                  reinterpret_cast<typename Boxes::State*>(overlaps + kWords),
                  overlaps,
                  job.kept,
                  job.rule.max_output,
                  0,
                  int32_t(count),
                  geometry::largest_not_above<T>(job.rule.threshold),
                  job.rule.is_greedy,
                  overlap};
  launch(device, blocks_for(count), GatherCandidates<Overlap, T>{{}, all, job.boxes.template as<T>(), job.classes});

  for (int64_t first = 0; first < count; first += Boxes::kBoxes) {
    Boxes round = all;
    round.candidates += first;
    round.indices += first;
    round.first = int32_t(first);
    round.count = int32_t(std::min<int64_t>(count - first, Boxes::kBoxes));
    constexpr int64_t kMaxSlices = 256;
    const auto groups = int32_t(blocks_for(round.count, kWarpSize));
    const auto slices = int32_t(
        std::min(blocks_for(job.rule.is_greedy ? std::min(first, job.rule.max_output) : first, kWarpSize), kMaxSlices));
    launch(device, blocks_for(groups * (groups + slices) * kWarpSize),
           CompareCandidates<Overlap, T>{{}, round, groups, slices});
    launch(device, 1, ResolveRound<Overlap, T>{{}, round});
  }
  int64_t kept_count = 0;
  copy_to_host(device, &kept_count, &all.state->kept_count, sizeof(kept_count));
  return kept_count;
}

}  // namespace foveal::cuda
