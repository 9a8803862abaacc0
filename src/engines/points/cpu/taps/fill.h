// A fill is a separate additive term: the total weight of the out-of-bounds taps, times the fill value. The kernels pad
// with zeros, and these functions add that term.
#pragma once

#include "engines/points/cpu/sources/source.h"

namespace foveal::cpu::FOVEAL_ISA {

template <typename T>
struct FillTerm {
  /// Adds the term to a run's `samples`, which are in type T with one lane per channel.
  void gather(const Block& samples, Range channels) const;
  /// Adds the term's part of the coordinates' gradient. `samples` is the output's gradient.
  void contract(const Block& samples, Range channels, RunValues<T>& gradient) const;

  const PointsJob& job;
  const RunValues<T>& coordinates;
  const RunValues<T>* directions;
};

}  // namespace foveal::cpu::FOVEAL_ISA
