// What accelerate() counts for its report.
//
// Counters live in *ledgers*: hash tables in shared memory that Python maps. Updates are lock-free, because a fork
// could leave a lock held. They need no flush at exit, which a terminated worker would skip.
#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

namespace foveal::ledger {

using Clock = std::chrono::steady_clock;

/// Registers `memory` as a further ledger. It writes there first how an entry is laid out, for those who read it.
void open(const at::Tensor& memory);

/// Adds one to an entry of every open ledger. `python/foveal/_accelerate/report.py` reads them, and lists the kinds.
void count(std::string_view kind, std::string_view subject, std::string_view reason = {}, Clock::duration time = {});

/// The name of the operator that this thread is running for a redirected call, or empty. Autograd nodes created
/// meanwhile count their backward passes under that name. The string lives as long as the process.
std::string_view& serving();

/// An RAII guard that sets serving().
class Serving {
 public:
  explicit Serving(std::string_view name) : earlier_(std::exchange(serving(), name)) {}
  Serving(const Serving&) = delete;
  ~Serving() { serving() = earlier_; }

 private:
  std::string_view earlier_;
};

}  // namespace foveal::ledger
