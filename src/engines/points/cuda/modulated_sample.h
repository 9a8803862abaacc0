// The backward pass of a bilinear sample that is multiplied by a factor: a mask's value or an attention weight.
#pragma once

#include "engines/points/cuda/point_taps.h"
#include "engines/points/cuda/teams.h"

namespace foveal::cuda {

template <typename Real>
struct ModulatedGradients {
  Real x, y, factor;
};

/// Scatters if `sums` is wanted. If it `contracts`, the team's leader gets the gradients. `read_samples(channel,
/// count)` gives a pack of the samples' gradient.
template <typename Variant, typename Where, typename ReadSamples>
FOVEAL_PORTABLE ModulatedGradients<typename Variant::Real> modulated_backward(
    const Teams<Variant>& teams, typename Teams<Variant>::Shared& shared, const PointTaps<Variant, 2, 2>& taps,
    typename Variant::Real factor, const View& map, const Where& in_map, const Sums& sums, const Where& in_sums,
    bool contracts, const ReadSamples& read_samples) {
  using Real = typename Variant::Real;
  Real products[4] = {};
  teams.for_each_pack([&](typename Variant::Offset channel, int count) {
    const typename Variant::Values samples = read_samples(channel, count);
    if (contracts) taps.contract(map, in_map, channel, count, samples, products);
    if (sums.is_wanted()) taps.scatter(sums, in_sums, channel, count, samples);
  });
  if (!contracts) return {};
  Real derivatives[3] = {taps.derivative(0, products), taps.derivative(1, products), taps.derivative(-1, products)};
  teams.sum(derivatives, shared);
  return {factor * derivatives[0], factor * derivatives[1], derivatives[2]};
}

}  // namespace foveal::cuda
