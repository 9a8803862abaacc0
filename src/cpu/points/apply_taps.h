// Gather, scatter and contraction for one batch of taps, in two layouts. A missing tap is never read, not even to be
// multiplied by zero. The contractions add, for each tap and point, the sum over channels of pixel times sample.
#pragma once

#include "cpu/points/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// With vectors across channels, for pixels whose channels lie together. Samples are `[point][sample_stride]`.
template <typename T>
struct AcrossChannels {
  void gather(const TapBatch<T>& batch, T* samples, bool adds = false) const;
  void scatter(const TapBatch<T>& batch, const T* samples) const;
  void contract(const TapBatch<T>& batch, const T* samples, Vec<T>* products) const;

  T* pixels;
  int64_t channels;
  int64_t sample_stride;
};

/// With vectors across points, for planes of any type and any strides. Samples are `[channel][sample_stride]`, and
/// have room for whole vectors.
template <typename T>
struct AcrossPoints {
  void gather(const TapBatch<T>& batch, T* samples) const;
  /// The planes must be of type T.
  void scatter(const TapBatch<T>& batch, const T* samples) const;
  void contract(const TapBatch<T>& batch, const T* samples, Vec<T>* products) const;

  void* planes;
  Element element;
  int64_t channels, channel_stride, x_stride;
  int64_t sample_stride;
};

}  // namespace foveal::cpu::FOVEAL_ISA
