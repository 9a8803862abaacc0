#pragma once

#include <memory>

#include "cpu/points/runs.h"
#include "cpu/points/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Turns a run's coordinates into taps. All that depends on the rank and the interpolation is behind this interface.
template <typename T>
class GridPlanner {
 public:
  static std::unique_ptr<GridPlanner> make(const GridSampleJob& job, const Runs& runs);
  virtual ~GridPlanner() = default;

  virtual void start(const Run& run) = 0;
  /// The pixels along the outermost axis that the run's taps lie between.
  virtual Range outer_extent() = 0;
  /// For the run's points from `first` on. A contraction needs no weights.
  virtual void plan(int64_t first, const PixelStrides& strides, bool weighs, TapBatch<T>& batch) = 0;
  /// Turns the products for the batch planned last into its points' gradient, and stores or adds that.
  virtual void emit_gradient(const Vec<T>* products, bool adds) = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
