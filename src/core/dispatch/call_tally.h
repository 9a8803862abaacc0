#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace foveal {

/// What became of the calls of one foreign operator. It takes no lock, which a fork could leave held, and it lives as
/// long as the process.
class CallTally {
 public:
  using Clock = std::chrono::steady_clock;
  using Time = Clock::time_point;
  /// The calls served and their seconds; the reasons for leaving others to the original, and how many for each.
  using Totals = std::tuple<int64_t, double, std::vector<std::string>, std::vector<int64_t>>;

  void add_served(Time start) {
    served_.fetch_add(1, std::memory_order_relaxed);
    ticks_.fetch_add((Clock::now() - start).count(), std::memory_order_relaxed);
  }

  void add_left(std::string_view reason) {
    int known = 0;
    for (Reason* entry = reasons_; entry != nullptr; entry = entry->next, ++known) {
      if (entry->words == reason) return static_cast<void>(++entry->calls);
    }
    if (known >= kMostReasons && reason != kOthers) return add_left(kOthers);
    auto* entry = new Reason{std::string(reason), 1, reasons_};
    while (!reasons_.compare_exchange_weak(entry->next, entry)) {
    }
  }

  Totals totals() const {
    Totals totals{served_, std::chrono::duration<double>(Clock::duration(ticks_.load())).count(), {}, {}};
    for (const Reason* entry = reasons_; entry != nullptr; entry = entry->next) {
      std::get<2>(totals).push_back(entry->words);
      std::get<3>(totals).push_back(entry->calls);
    }
    return totals;
  }

 private:
  /// A refusal names sizes, so there is no end of them.
  static constexpr int kMostReasons = 32;
  static constexpr std::string_view kOthers = "other reasons";

  struct Reason {
    std::string words;
    std::atomic<int64_t> calls;
    Reason* next;
  };

  std::atomic<int64_t> served_ = 0, ticks_ = 0;
  std::atomic<Reason*> reasons_ = nullptr;
};

}  // namespace foveal
