// Sampling vectorised across points. It reads planes of any type and any strides in place.
#pragma once

#include "engines/points/cpu/sources/source.h"
#include "engines/points/cpu/taps/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The rows of an image's gradient that one task accumulates into.
struct Band {
  /// The accumulator's pixel stride. The accumulator is the gradient itself if that has type T, and a planar buffer
  /// otherwise.
  template <typename T>
  static int64_t step(const View& gradient) {
    return gradient.element == kElementOf<T> && gradient.stride[1] == 1 ? gradient.size[1] : 1;
  }

  Block sums;              // a single row, in the compute type
  Range pixels;            // of the image
  bool holds_run = false;  // whether all taps of the current run are inside the band
};

/// One thread's kernels for a job. All that depends on the rank and the interpolation is behind this interface.
template <typename T>
class AcrossPoints {
 public:
  /// Constructs the kernels on the stack, and passes them to `use`. A heap allocation of their size would take as long
  /// as a small call.
  static void with_kernels(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source,
                           c10::function_ref<void(AcrossPoints&)> use);
  virtual ~AcrossPoints() = default;

  virtual void gather(const Run& run) = 0;
  /// Writes the coordinates' gradient if `contracts` is set, and scatters into `band` unless it is null.
  virtual void backward(const Run& run, bool contracts, const Band* band) = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
