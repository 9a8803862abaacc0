// The label of one result of a separable job, for both back ends.
#pragma once

#include "engines/separable/job.h"
#include "geometry/labels.h"

namespace foveal {

/// `plane` is one channel of one image, and `result` has x first. The weights are multiplied and summed in SciPy's
/// order, so that a near tie falls as it does there.
template <typename Stored>
FOVEAL_PORTABLE Stored winning_label(const SeparableJob& job, const Stored* plane, const int64_t (&result)[3]) {
  int64_t offsets[3][2], nearest = 0;
  double factors[3][2];
  for (int axis = 0; axis < 3; ++axis) {
    const AxisTable& table = job.tables[axis];
    const geometry::TapRange taps = table.taps[result[axis]];
    const int64_t stride = job.input.stride[4 - axis];
    offsets[axis][0] = taps.first * stride, offsets[axis][1] = (taps.first + (taps.count > 1 ? 1 : 0)) * stride;
    factors[axis][0] = table.weights_of(result[axis])[0];
    factors[axis][1] = taps.count > 1 ? table.weights_of(result[axis])[1] : 0;
    nearest += table.nearest[result[axis]] * stride;
  }
  const auto label_at = [&](int tap) {
    return plane[offsets[2][tap / 4] + offsets[1][tap / 2 % 2] + offsets[0][tap % 2]];
  };
  uint64_t labels[8];
  double weights[8];
  for (int tap = 0; tap < 8; ++tap) {
    labels[tap] = label_key(label_at(tap));
    weights[tap] = factors[2][tap / 4] * factors[1][tap / 2 % 2] * factors[0][tap % 2];
  }
  return label_at(geometry::vote(labels, weights, label_key(plane[nearest]), [](double sum) { return sum; }));
}

}  // namespace foveal
