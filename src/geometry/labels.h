// Interpolation of labels: the value whose taps have the most weight in all.
#pragma once

#include "geometry/portable.h"

namespace foveal::geometry {

/// Returns a tap that holds the winner. A tie goes to `nearest` if that is among the tied, and else to the lowest.
/// `score(sum)` may round a label's sum of weights before they are compared.
template <int kTaps, typename Weight, typename Score>
FOVEAL_PORTABLE int vote(const uint64_t (&labels)[kTaps], const Weight (&weights)[kTaps], uint64_t nearest,
                         const Score& score) {
  int winner = 0;
  Weight best = -1;
  for (unsigned left = (1U << kTaps) - 1, tap = 0; left != 0; ++tap) {
    if ((left >> tap & 1) == 0) continue;
    Weight sum = 0;
    for (int other = 0; other < kTaps; ++other) {
      const bool is_same = labels[other] == labels[tap];
      sum += weights[other] * Weight(is_same);
      left &= ~(unsigned(is_same) << other);
    }
    sum = score(sum);
    const bool wins_tie = labels[winner] != nearest && (labels[tap] == nearest || labels[tap] < labels[winner]);
    if (sum > best || (sum == best && wins_tie)) best = sum, winner = int(tap);
  }
  return winner;
}

}  // namespace foveal::geometry
