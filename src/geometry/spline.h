// The prefilter of the cubic B-spline: it turns a line of pixels into the coefficients whose spline passes through
// them.
//
// It is a causal and an anticausal recursion with one pole, as in Unser's "Splines: a perfect fit" (1999).
#pragma once

#include "geometry/location.h"

namespace foveal::geometry {

/// The pixel that an index stands for on a line that goes on for ever. Zeros count as a border.
FOVEAL_PORTABLE int64_t extended_index(int64_t index, int64_t extent, Padding padding) {
  if (index >= 0 && index < extent) return index;
  if (padding <= Padding::kBorder || extent == 1) return index < 0 ? 0 : extent - 1;
  const int64_t period = padding == Padding::kCircular ? extent : 2 * extent - (padding == Padding::kMirror ? 2 : 0);
  const int64_t rest = (index % period + period) % period;
  return rest < extent ? rest : period - rest - (padding == Padding::kMirror ? 0 : 1);
}

/// Filters in place. `F` is a T, or a vector that holds several lines. `read(i)` and `write(i, value)` access them.
template <typename T, typename F, typename Read, typename Write>
FOVEAL_PORTABLE void prefilter(int64_t extent, Padding padding, const Read& read, const Write& write) {
  constexpr double kRoot3 = 1.7320508075688772, kPole = kRoot3 - 2;
  constexpr int kHorizon = sizeof(T) == 4 ? 13 : 28;  // where the pole's powers fall below the rounding
  const F pole{T(kPole)}, gain{T(-6 * kPole)};
  const auto at = [&](int64_t index) { return read(extended_index(index, extent, padding)); };
  F causal{T(0)}, beyond{T(0)};
  for (int k = kHorizon; k > 0; --k) {
    causal = causal * pole + at(-k);
    beyond = beyond * pole + at(extent - 1 + k);
  }
  for (int64_t i = 0; i < extent; ++i) write(i, causal = causal * pole + read(i));
  F coefficient = (beyond * pole + causal) * F{T(kRoot3)};
  write(extent - 1, coefficient);
  for (int64_t i = extent - 2; i >= 0; --i) write(i, coefficient = coefficient * pole + read(i) * gain);
}

}  // namespace foveal::geometry
