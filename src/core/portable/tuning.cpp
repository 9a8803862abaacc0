#include "core/portable/tuning.h"

#include <algorithm>
#include <chrono>

namespace foveal::cpu::tuning {

bool is_faster(void (*challenger)(), void (*usual)()) {
  using Clock = std::chrono::steady_clock;
  // The best of many alternating turns, because wide vectors start slowly and other work only ever adds time.
  constexpr int kTurns = 32;
  const auto time = [](void (*work)(), Clock::duration& best) {
    const Clock::time_point start = Clock::now();
    work();
    best = std::min(best, Clock::now() - start);
  };
  Clock::duration challengers = Clock::duration::max(), usuals = challengers;
  for (int turn = 0; turn < kTurns; ++turn) time(challenger, challengers), time(usual, usuals);
  return 5 * challengers < 4 * usuals;
}

}  // namespace foveal::cpu::tuning
