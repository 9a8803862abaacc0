// Gather, scatter and contraction, vectorised across contiguous channels. An out-of-bounds tap is never loaded, not
// even with a zero weight.
#pragma once

#include "engines/points/cpu/taps/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Samples are `[point][sample_stride]`.
template <typename T>
struct AcrossChannels {
  void gather(const TapBatch<T>& batch, T* samples) const;
  void scatter(const TapBatch<T>& batch, const T* samples) const;
  /// Accumulates each tap's dot product of pixel and sample over the channels. `products` is [tap], with a lane for
  /// each point.
  void contract(const TapBatch<T>& batch, const T* samples, Vec<T>* products) const;

  T* pixels;
  int64_t channels;
  int64_t sample_stride;
};

}  // namespace foveal::cpu::FOVEAL_ISA
