#pragma once

#include <memory>

#include "engines/points/cpu/source.h"
#include "engines/points/cpu/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Turns a run's coordinates into taps. All that depends on the rank and the interpolation is behind this interface.
template <typename T>
class PointPlanner {
 public:
  /// Planning is one long chain of dependent steps. The processor overlaps those of several batches.
  static constexpr int kTogether = 4;

  static std::unique_ptr<PointPlanner> make(const PointsJob& job, const CoordinateSource<T>& source);
  virtual ~PointPlanner() = default;

  virtual void start(const Run& run) = 0;
  /// The pixels along the outermost axis that the run's taps lie between.
  virtual Range outer_extent() = 0;
  /// Up to kTogether batches, for the run's points from `first` on. A contraction needs no weights.
  virtual void plan(int64_t first, const PixelStrides& strides, bool weighs, TapBatch<T>* batches) = 0;
  /// Turns the products for one of the batches planned last into its points' gradient.
  virtual void find_gradient(int batch, const Vec<T>* products) = 0;
  /// These two end a run's gather and its contraction, as those of RunPoints do.
  virtual void add_fill(const Block& samples, Range channels) = 0;
  virtual void emit_gradient(const Block& samples, Range channels) = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
