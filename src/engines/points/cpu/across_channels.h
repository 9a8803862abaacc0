// Gather, scatter and contraction with vectors across channels, for pixels whose channels lie together. A missing tap
// is never read, not even to be multiplied by zero.
#pragma once

#include "engines/points/cpu/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Samples are `[point][sample_stride]`.
template <typename T>
struct AcrossChannels {
  void gather(const TapBatch<T>& batch, T* samples) const;
  void scatter(const TapBatch<T>& batch, const T* samples) const;
  /// Adds, for each tap, the sum over channels of pixel times sample.
  void contract(const TapBatch<T>& batch, const T* samples, Vec<T>* products) const;

  T* pixels;
  int64_t channels;
  int64_t sample_stride;
};

}  // namespace foveal::cpu::FOVEAL_ISA
