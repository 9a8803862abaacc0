#include "core/routes.h"

#include <algorithm>
#include <mutex>
#include <string_view>

namespace foveal::observer {
namespace {

#define FOVEAL_NAME(enumerator, name) name,
constexpr std::string_view kNames[] = {FOVEAL_ROUTES(FOVEAL_NAME)};

std::mutex mutex;
std::map<Route, bool> forced;
std::map<std::string, int64_t> counts;

Route route_named(const std::string& name) {
  const auto* found = std::ranges::find(kNames, name);
  FOVEAL_CHECK(found != std::end(kNames), "foveal has no route named '", name, "'");
  return Route(found - kNames);
}

}  // namespace

std::atomic<bool> is_watching = false;

void watch(const std::vector<std::string>& taken, const std::vector<std::string>& avoided) {
  const std::scoped_lock lock(mutex);
  forced.clear();
  counts.clear();
  for (const std::string& name : taken) forced[route_named(name)] = true;
  for (const std::string& name : avoided) forced[route_named(name)] = false;
  is_watching = true;
}

std::map<std::string, int64_t> stop() {
  const std::scoped_lock lock(mutex);
  is_watching = false;
  return counts;
}

bool choose(Route route, bool is_preferred) {
  const std::scoped_lock lock(mutex);
  const auto found = forced.find(route);
  const bool is_taken = found == forced.end() ? is_preferred : found->second;
  ++counts[std::string(is_taken ? "" : "not ").append(kNames[size_t(route)])];
  return is_taken;
}

void add(const char* name, int64_t amount) {
  const std::scoped_lock lock(mutex);
  counts[name] += amount;
}

}  // namespace foveal::observer
