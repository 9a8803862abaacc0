#pragma once

#include "core/cuda/variants.h"
#include "geometry/roi.h"

namespace foveal::cuda {

FOVEAL_PORTABLE int64_t checked_image(geometry::BatchIndex index, int64_t batch_size) {
  FOVEAL_DEVICE_ASSERT(index.is_in_batch(batch_size), "foveal: the batch index of a box is outside the batch");
  return index.image();
}

/// Maps each thread to one pack of channels of one bin, in the order that coalesces memory accesses.
template <typename Variant>
struct BinThreads {
  using Offset = typename Variant::Offset;
  using Index = typename Variant::Index;

  struct Bin {
    FOVEAL_PORTABLE Offset offset_in(const View& samples) const {
      return cuda::offset_in(samples, box, channel, row, column);
    }

    Offset box, channel, row, column;
    int count;  // of channels
  };

  /// For `boxes` boxes of `samples`, which is (K, C, PH, PW).
  BinThreads(const View& samples, int64_t boxes, bool has_adjacent_channels)
      : channels(samples.size[1]),
        threads(Index(boxes * blocks_for(channels, Variant::kPack) * samples.size[2] * samples.size[3])),
        packs(blocks_for(channels, Variant::kPack)),
        rows(samples.size[2]),
        columns(samples.size[3]),
        has_adjacent_channels(has_adjacent_channels) {}

  int64_t blocks() const { return blocks_for(int64_t(threads)); }
  FOVEAL_PORTABLE bool has_work() const { return global_thread_index<Index>() < threads; }

  FOVEAL_PORTABLE Bin own() const { return at(global_thread_index<Index>()); }

  FOVEAL_PORTABLE Bin at(Index rest) const {
    const bool packs_are_innermost = Variant::kVectors || has_adjacent_channels;
    Offset pack = packs_are_innermost ? packs.take(rest) : 0;
    const Offset column = columns.take(rest), row = rows.take(rest);
    if (!packs_are_innermost) pack = packs.take(rest);
    return {Offset(rest), pack * Variant::kPack, row, column, pack_size<Variant>(pack * Variant::kPack, channels)};
  }

  int64_t channels;
  Index threads;
  Axis<Index> packs, rows, columns;
  bool has_adjacent_channels;
};

}  // namespace foveal::cuda
