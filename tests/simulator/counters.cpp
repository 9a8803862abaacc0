#include "counters.h"

#include <algorithm>

#include "core/routes.h"

namespace foveal::cuda::simulator {
namespace {

constexpr int kSectorBytes = 32;

int64_t count_distinct(std::vector<uintptr_t>& values) {
  std::ranges::sort(values);
  return std::ranges::unique(values).begin() - values.begin();
}

}  // namespace

void Counters::announce(int thread, const void* site, Access access, const void* address, int bytes) {
  const auto first = reinterpret_cast<uintptr_t>(address);
  announced_ = {thread, first, first + bytes};
  note(thread, site, access, first, bytes);
}

void Counters::observe(int thread, const void* site, Access access, const void* address, int bytes) {
  const auto first = reinterpret_cast<uintptr_t>(address);
  const bool is_announced = thread == announced_.thread && first >= announced_.first && first < announced_.end;
  if (!is_counting_ && !is_announced) note(thread, site, access, first, bytes);
}

void Counters::note(int thread, const void* site, Access access, uintptr_t first, int bytes) {
  is_counting_ = true;
  warps_.resize(std::max<size_t>(warps_.size(), thread / kWarpSize + 1));
  Site& own = warps_[thread / kWarpSize][site];
  own.access = access;
  const size_t request = own.visits[thread % kWarpSize]++;
  if (request == own.requests.size()) own.requests.emplace_back();
  std::vector<uintptr_t>& sectors = own.requests[request];
  for (uintptr_t sector = first / kSectorBytes; sector <= (first + bytes - 1) / kSectorBytes; ++sector) {
    if (sectors.empty() || sectors.back() != sector) sectors.push_back(sector);
  }
  for (int byte = 0; access == Access::kAtomic && byte < bytes; byte += bytes > 8 ? 4 : 8) ++atomics_[first + byte];
  is_counting_ = false;
}

void Counters::end_block() {
  // A block's loads are taken to stay in its first-level cache. Stores and atomics go through it.
  std::vector<uintptr_t> loaded;
  for (auto& warp : warps_) {
    for (auto& [address, site] : warp) {
      for (std::vector<uintptr_t>& sectors : site.requests) {
        const int64_t count = count_distinct(sectors);
        ++requests_[int(site.access)];
        sectors_[int(site.access)] += count;
        if (site.access == Access::kLoad) {
          loaded.insert(loaded.end(), sectors.begin(), sectors.begin() + count);
        } else {
          bytes_moved_ += count * kSectorBytes;
        }
      }
    }
  }
  bytes_moved_ += count_distinct(loaded) * kSectorBytes;
  warps_.clear();
}

void Counters::report(const std::string& kernel, int64_t threads) const {
  const auto add = [&](const std::string& what, int64_t amount) { tally((what + " of " + kernel).c_str(), amount); };
  int64_t atomics = 0;
  for (const auto& [address, count] : atomics_) atomics += count;
  add("threads", threads);
  add("loads", requests_[int(Access::kLoad)]);
  add("loaded sectors", sectors_[int(Access::kLoad)]);
  add("atomics", atomics);
  add("atomic addresses", std::ssize(atomics_));
  add("bytes", bytes_moved_);
}

}  // namespace foveal::cuda::simulator
