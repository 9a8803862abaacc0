// A fill is a term of its own beside the map's: the weight of the taps that lie off the map, times the fill. So the
// kernels pad with zeros, and these functions add the rest.
#pragma once

#include "engines/points/cpu/source.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
struct FillTerm {
  /// `samples` is a run's, in type T, and has a lane for each of `channels`.
  void gather(const Block& samples, Range channels) const;
  /// From the samples' gradient, adds to that of the coordinates.
  void contract(const Block& samples, Range channels, RunValues<T>& gradient) const;

  const PointsJob& job;
  const RunValues<T>& coordinates;
  const RunValues<T>* directions;
};

}  // namespace foveal::cpu::FOVEAL_ISA
