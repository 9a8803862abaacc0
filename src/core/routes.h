// Lets a test choose a kernel's route, and see what a call did.
//
// A *route* is one of several ways to compute the same result, among which a kernel chooses by their cost. Retuning a
// cost must not drop a route from the tests, so every such choice goes through takes_route().
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/services.h"

namespace foveal {

namespace observer {
/// Forces some routes on and others off, and starts counting.
FOVEAL_KERNEL_API void watch(const std::vector<std::string>& taken, const std::vector<std::string>& avoided);
/// Returns how often each route was taken or not, and the tallies.
FOVEAL_KERNEL_API std::map<std::string, int64_t> stop();

FOVEAL_KERNEL_API extern std::atomic<bool> is_watching;
FOVEAL_KERNEL_API bool choose(const char* route, bool is_preferred);
FOVEAL_KERNEL_API void add(const char* name, int64_t amount);
}  // namespace observer

/// Returns `is_preferred`, unless a test has decided otherwise. Ask only when both answers are correct and in bounds.
inline bool takes_route(const char* route, bool is_preferred) {
  return observer::is_watching.load(std::memory_order_relaxed) ? observer::choose(route, is_preferred) : is_preferred;
}

/// Counts work, so that a test can bound it without a clock.
inline void tally(const char* name, int64_t amount) {
  if (observer::is_watching.load(std::memory_order_relaxed)) observer::add(name, amount);
}

}  // namespace foveal
