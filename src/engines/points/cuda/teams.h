#pragma once

#include <algorithm>

#include "core/cuda/collectives.h"
#include "core/cuda/variants.h"

namespace foveal::cuda {

/// A *team* is a group of threads in one block that share a point. They stride over its channels, one pack at a time.
///
/// The thread mapping keeps accesses coalesced. With contiguous channels, a team is adjacent lanes of one warp. With
/// planar channels, a warp holds the same member of 32 teams.
template <typename Variant>
struct Teams {
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;

  struct Shared {
    Real parts[4][Kernel::kThreads];
  };

  /// Every member recomputes the point's taps, so a team is only as large as it takes to use whole cache lines and fill
  /// the GPU.
  Teams(int64_t points, int64_t channels, bool has_adjacent_channels)
      : points(Index(points)),
        channels(Offset(channels)),
        has_adjacent_lanes(Variant::kVectors || has_adjacent_channels) {
    constexpr int64_t kThreadsToFillGpu = 1 << 18, kLanesOfCacheLine = Variant::kIsLean ? 8 : 32;
    const int64_t packs = blocks_for(channels, Variant::kPack), for_lines = has_adjacent_lanes ? kLanesOfCacheLine : 1;
    const int64_t wanted = std::max(for_lines, blocks_for(kThreadsToFillGpu, std::max<int64_t>(points, 1)));
    const int64_t most =
        std::min({packs, wanted, int64_t{has_adjacent_lanes ? kWarpSize : Kernel::kThreads / kWarpSize}});
    while ((2 << size_log2) <= most) ++size_log2;
  }

  int64_t blocks() const { return blocks_for(int64_t(points), Kernel::kThreads >> size_log2); }

  FOVEAL_PORTABLE bool is_in_one_warp() const { return Variant::kVectors || has_adjacent_lanes; }
  FOVEAL_PORTABLE int per_block() const { return Kernel::kThreads >> size_log2; }

  FOVEAL_PORTABLE int member() const {
    return is_in_one_warp() ? thread_index() & ((1 << size_log2) - 1)
                            : (thread_index() << size_log2) / Kernel::kThreads;
  }

  FOVEAL_PORTABLE int in_block() const {
    return is_in_one_warp() ? thread_index() >> size_log2 : thread_index() & (per_block() - 1);
  }
  FOVEAL_PORTABLE Index number() const { return Index(block_index()) * per_block() + in_block(); }

  /// False for the surplus teams of the last block. They get the last point, so that they can still reach sum().
  FOVEAL_PORTABLE bool has_point() const { return number() < points; }
  FOVEAL_PORTABLE Index point() const { return geometry::lesser(number(), points - 1); }
  FOVEAL_PORTABLE bool is_leader() const { return member() == 0 && has_point(); }

  /// Calls `visit(first channel, count)` for this member's packs.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_pack(const Visit& visit) const {
    FOVEAL_DEVICE_LOOP
    for (Offset channel = member() * Variant::kPack; channel < channels; channel += Variant::kPack << size_log2) {
      visit(channel, pack_size<Variant>(channel, channels));
    }
  }

  /// Reduces `values` over the team into its leader, by shuffles or through shared memory. All threads of the block
  /// must call it, and only once unless is_in_one_warp().
  template <int kCount>
  FOVEAL_PORTABLE void sum(Real (&values)[kCount], Shared& shared) const {
    if (size_log2 == 0) return;
    if (is_in_one_warp()) return warp_sums(values, 1 << size_log2);
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kCount; ++i) shared.parts[i][thread_index()] = values[i];
    sync_threads();
    for (int other = thread_index() + per_block(); member() == 0 && other < Kernel::kThreads; other += per_block()) {
      FOVEAL_DEVICE_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] += shared.parts[i][other];
    }
  }

  Index points;
  Offset channels;
  bool has_adjacent_lanes;
  int size_log2 = 0;
};

}  // namespace foveal::cuda
