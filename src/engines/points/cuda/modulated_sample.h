// The backward pass of a linear sample that is multiplied by a factor: a mask's value or an attention weight.
#pragma once

#include "engines/points/cuda/point_taps.h"
#include "engines/points/cuda/teams.h"

namespace foveal::cuda {

template <typename Real>
struct ModulatedGradients {
  Real along[3], factor;
};

/// Scatters into `sums` if that is wanted. If `contracts` is set, returns the gradients in the team's leader.
/// `read_samples(channel, count)` loads a pack of the output's gradient.
template <typename Variant, int kRank, typename Where, typename ReadSamples>
FOVEAL_PORTABLE ModulatedGradients<typename Variant::Real> modulated_backward(
    const Teams<Variant>& teams, typename Teams<Variant>::Shared& shared, const PointTaps<Variant, kRank, 2>& taps,
    typename Variant::Real factor, const View& map, const Where& in_map, const Sums& sums, const Where& in_sums,
    bool contracts, const ReadSamples& read_samples) {
  using Real = typename Variant::Real;
  Real products[1 << kRank] = {};
  teams.for_each_pack([&](typename Variant::Offset channel, int count) {
    const typename Variant::Values samples = read_samples(channel, count);
    if (contracts) taps.contract(map, in_map, channel, count, samples, products);
    if (sums.is_wanted()) taps.scatter(sums, in_sums, channel, count, samples);
  });
  if (!contracts) return {};
  Real derivatives[kRank + 1];
  FOVEAL_DEVICE_UNROLL
  for (int i = 0; i <= kRank; ++i) derivatives[i] = taps.derivative(i - 1, products);
  teams.sum(derivatives, shared);
  return {{factor * derivatives[1], factor * derivatives[2], factor * derivatives[kRank]}, derivatives[0]};
}

}  // namespace foveal::cuda
