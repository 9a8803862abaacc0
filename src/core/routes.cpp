#include "core/routes.h"

#include <mutex>

namespace foveal::observer {
namespace {

std::mutex mutex;
std::map<std::string, bool, std::less<>> forced;
std::map<std::string, int64_t> counts;

}  // namespace

std::atomic<bool> is_watching = false;

void watch(const std::vector<std::string>& taken, const std::vector<std::string>& avoided) {
  const std::scoped_lock lock(mutex);
  forced.clear();
  counts.clear();
  for (const std::string& route : taken) forced[route] = true;
  for (const std::string& route : avoided) forced[route] = false;
  is_watching = true;
}

std::map<std::string, int64_t> stop() {
  const std::scoped_lock lock(mutex);
  is_watching = false;
  return counts;
}

bool choose(const char* route, bool is_preferred) {
  const std::scoped_lock lock(mutex);
  const auto found = forced.find(route);
  const bool is_taken = found == forced.end() ? is_preferred : found->second;
  ++counts[is_taken ? route : std::string("not ") + route];
  return is_taken;
}

void add(const char* name, int64_t amount) {
  const std::scoped_lock lock(mutex);
  counts[name] += amount;
}

}  // namespace foveal::observer
