#pragma once

#include "engines/points/cpu/runs.h"

namespace foveal::cpu::FOVEAL_ISA {

/// A number for each axis (0 is x) and each point of a run.
template <typename T>
struct alignas(64) RunValues {
  T along[3][Run::kMostPoints];
};

/// Where a job's points are, and where their gradient goes. It is called once for each run, from any thread.
template <typename T>
class CoordinateSource {
 public:
  virtual ~CoordinateSource() = default;

  /// In units in which the map spans -1 to 1.
  virtual void read(const Run& run, RunValues<T>& coordinates) const = 0;
  /// How fast the coordinates move along one of the job's directions.
  virtual void read_direction(const Run& run, int64_t index, RunValues<T>& speeds) const = 0;
  /// If the channels are taken in several passes, each after the first `adds` its part.
  virtual void take_gradient(const Run& run, const RunValues<T>& gradient, bool adds) const = 0;
};

/// The engine's entry point.
template <typename T>
void sample_points(const PointsJob& job, const CoordinateSource<T>& source);

}  // namespace foveal::cpu::FOVEAL_ISA
