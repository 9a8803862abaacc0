// Sampling with vectors across points, straight from planes of any type and any strides.
#pragma once

#include "engines/points/cpu/source.h"
#include "engines/points/cpu/tap_batch.h"

namespace foveal::cpu::FOVEAL_ISA {

/// The part of an image's gradient that a task sums into.
struct Band {
  /// From pixel to pixel of the sums. They are the gradient itself if it has their type, and otherwise planes.
  template <typename T>
  static int64_t step(const View& gradient) {
    return gradient.element == kElementOf<T> && gradient.stride[1] == 1 ? gradient.size[1] : 1;
  }

  Block sums;              // a single row, in the compute type
  Range pixels;            // of the image
  bool holds_run = false;  // whether all taps of the run at hand lie in it
};

/// One thread's kernels for a job. All that depends on the rank and the interpolation is behind this interface.
template <typename T>
class AcrossPoints {
 public:
  /// Lends them from the stack, because an allocation of their size would take as long as a small call.
  static void lend(const PointsJob& job, const Runs& runs, const CoordinateSource<T>& source,
                   c10::function_ref<void(AcrossPoints&)> use);
  virtual ~AcrossPoints() = default;

  virtual void gather(const Run& run) = 0;
  /// Writes the points' gradient if it `contracts`, and scatters onto the band if there is one.
  virtual void backward(const Run& run, bool contracts, const Band* band) = 0;
};

}  // namespace foveal::cpu::FOVEAL_ISA
