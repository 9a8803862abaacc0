#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/cuda/global_memory.h"

namespace foveal::cuda::simulator {

/// Reports an access of any kind of memory, as the compiler's instrumentation sees it. See instrumentation.cpp.
void note_plain(const void* site, Access access, const void* address, size_t bytes);

/// Counts the accesses to global memory of one launch, as a profiler would.
///
/// A *request* is one instruction of one warp. Lanes run one after the other here, so the n-th access that each makes
/// from one place in the code is taken for the same request. It costs a *sector* for each 32 bytes that it touches.
class Counters {
 public:
  /// For load(), store() and the atomics, which say what they are about to do.
  void announce(int thread, const void* site, Access access, const void* address, int bytes);
  /// For what the compiler sees. That includes the announced access itself, which is not counted again.
  void observe(int thread, const void* site, Access access, const void* address, int bytes);
  void end_block();
  /// Tallies the counts under "<what> of <kernel>".
  void report(const std::string& kernel, int64_t threads) const;

 private:
  static constexpr int kKinds = 3;

  struct Site {
    Access access;
    size_t visits[kWarpSize] = {};
    std::vector<std::vector<uintptr_t>> requests;  // the sectors of each
  };

  void note(int thread, const void* site, Access access, uintptr_t address, int bytes);

  struct {
    int thread = -1;
    uintptr_t first = 0, end = 0;
  } announced_;
  bool is_counting_ = false;  // the containers' code may be instrumented too
  std::vector<std::unordered_map<const void*, Site>> warps_;
  std::unordered_map<uintptr_t, int64_t> atomics_;  // by address
  int64_t requests_[kKinds] = {}, sectors_[kKinds] = {}, bytes_moved_ = 0;
};

}  // namespace foveal::cuda::simulator
