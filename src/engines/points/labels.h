// The label at one point, for both back ends.
#pragma once

#include "engines/points/job.h"
#include "geometry/labels.h"

namespace foveal {

/// The taps of a point, which all its channels share.
template <typename T, int kRank>
struct LabelTaps {
  static constexpr int kTaps = 1 << kRank;

  FOVEAL_PORTABLE LabelTaps(const PointsJob& job, const geometry::Triple<T>& coordinates) {
    geometry::Stencil<T, kRank, 2> stencil;
    const auto moved = [&](int64_t offset, int axis, T index) {
      return offset < 0 || index < 0 ? -1 : offset + int64_t(index) * job.input.stride[kRank + 1 - axis];
    };
    for (int axis = 0; axis < kRank; ++axis) {
      const T extent = T(job.extent(axis));
      stencil.axes[axis] = job.options.stencil<kRank, 2>(coordinates.along[axis], extent);
      nearest = moved(nearest, axis, job.options.stencil<kRank, 1>(coordinates.along[axis], extent).index[0]);
      for (int tap = 0; tap < 1 << axis; ++tap) {
        offsets[tap + (1 << axis)] = moved(offsets[tap], axis, stencil.axes[axis].index[1]);
        offsets[tap] = moved(offsets[tap], axis, stencil.axes[axis].index[0]);
      }
    }
    stencil.weights(0, [](int64_t, int) { return T(0); }, -1, weights);
    initial = stencil.initial();
  }

  /// `plane` is one channel of one image.
  template <typename Stored>
  FOVEAL_PORTABLE Stored winner(const PointsJob& job, const Stored* plane, double fill) const {
    const auto off_map = stored_as<Stored>(fill + initial);
    if (initial != 0) return off_map;
    const auto label_at = [&](int64_t offset) { return offset < 0 ? off_map : plane[offset]; };
    uint64_t labels[kTaps];
    for (int tap = 0; tap < kTaps; ++tap) labels[tap] = label_key(label_at(offsets[tap]));
    const bool is_coarse = job.options.vote == Interpolation::Vote::kCoarse;
    const auto score = [&](T sum) { return is_coarse ? T(c10::Half(float(1000 * sum))) : sum; };
    return label_at(offsets[geometry::vote(labels, weights, label_key(label_at(nearest)), score)]);
  }

  int64_t offsets[kTaps] = {}, nearest = 0;  // -1 off the map
  T weights[kTaps], initial;
};

}  // namespace foveal
