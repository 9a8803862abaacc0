// What accelerate() counts for its report.
//
// Counts go into *ledgers*: tables in memory that Python has mapped, and shares with other processes. Writing takes no
// lock, which a fork could leave held, and needs no last step, which a terminated worker would skip.
#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

namespace foveal::ledger {

using Clock = std::chrono::steady_clock;

/// Counts go into this memory too from now on. A process that is not its owner counts as a worker.
void open(const at::Tensor& memory, bool is_owner);

/// Adds one to an entry of every open ledger. `python/foveal/_report.py` reads them, and lists the kinds.
void count(std::string_view kind, std::string_view subject, std::string_view reason = {}, Clock::duration time = {});

/// The operator for which this thread is serving another library's call, or nothing. Graph nodes that are made
/// meanwhile count their backward passes for it. The name lives as long as the process.
std::string_view& serving();

/// Sets serving() for its lifetime.
class Serving {
 public:
  explicit Serving(std::string_view name) : earlier_(std::exchange(serving(), name)) {}
  Serving(const Serving&) = delete;
  ~Serving() { serving() = earlier_; }

 private:
  std::string_view earlier_;
};

}  // namespace foveal::ledger
