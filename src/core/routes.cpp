#include "core/routes.h"

#include <torch/library.h>

#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

namespace foveal::observer {
namespace {

std::mutex mutex;
std::map<std::string, bool, std::less<>> forced;
std::map<std::string, int64_t> counts;

void watch(std::vector<std::string> taken, std::vector<std::string> avoided) {
  const std::scoped_lock lock(mutex);
  forced.clear();
  counts.clear();
  for (const std::string& route : taken) forced[route] = true;
  for (const std::string& route : avoided) forced[route] = false;
  is_watching = true;
}

std::tuple<std::vector<std::string>, std::vector<int64_t>> stop_watching() {
  const std::scoped_lock lock(mutex);
  is_watching = false;
  std::vector<std::string> names;
  std::vector<int64_t> amounts;
  for (const auto& [name, amount] : counts) {
    names.push_back(name);
    amounts.push_back(amount);
  }
  return {names, amounts};
}

}  // namespace

std::atomic<bool> is_watching = false;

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

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_watch(str[] taken, str[] avoided) -> ()", watch);
  library.def("_stop_watching() -> (str[], int[])", stop_watching);
}

}  // namespace foveal::observer
