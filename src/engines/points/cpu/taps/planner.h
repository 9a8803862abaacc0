#pragma once

#include <memory>

#include "engines/points/cpu/sources/source.h"
#include "engines/points/cpu/taps/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Turns a run's coordinates into taps. All that depends on the rank and the interpolation is behind this interface.
template <typename T>
class PointPlanner {
 public:
  /// The number of batches planned together. Planning is one long dependency chain, so several batches hide its
  /// latency.
  static constexpr int kTogether = 4;

  static std::unique_ptr<PointPlanner> make(const PointsJob& job, const CoordinateSource<T>& source);
  virtual ~PointPlanner() = default;

  virtual void start(const Run& run) = 0;
  /// The range of indices along the outermost spatial axis that bounds the run's taps.
  virtual Range outer_extent() = 0;
  /// Plans up to kTogether batches, starting at the run's point `first`. A contraction needs no weights.
  virtual void plan(int64_t first, const PixelStrides& strides, bool weighs, TapBatch<T>* batches) = 0;
  /// Turns the per-tap dot products of one of the batches planned last into its coordinates' gradient.
  virtual void find_gradient(int batch, const Vec<T>* products) = 0;
  /// The epilogues of a run's gather and contraction. See RunPoints.
  virtual void add_fill(const Block& samples, Range channels) = 0;
  virtual void emit_gradient(const Block& samples, Range channels) = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
