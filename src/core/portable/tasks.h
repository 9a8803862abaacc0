// Spreading work over torch's threads.
//
// Each task owns the results that it writes, and sums them in an order that is fixed by the data. That is what makes
// results independent of the number of threads, and of how the work is cut into tasks.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "core/portable/tuning.h"

namespace foveal::cpu {

constexpr int64_t divide_up(int64_t count, int64_t step) {
  return (count + step - 1) / step;
}

constexpr int64_t round_up(int64_t count, int64_t step) {
  return divide_up(count, step) * step;
}

/// The integers in [begin, end).
struct Range {
  /// Splits [0, count) into `parts` nearly equal ranges, and returns number `index`.
  static Range part(int64_t count, int64_t parts, int64_t index) {
    const auto edge = [&](int64_t at) { return count / parts * at + (at < count % parts ? at : count % parts); };
    return {edge(index), edge(index + 1)};
  }

  /// Splits [0, count) into chunks of `step`, and returns number `index`.
  static Range piece(int64_t count, int64_t step, int64_t index) {
    return {index * step, (index + 1) * step < count ? (index + 1) * step : count};
  }

  int64_t size() const { return end - begin; }
  Range within(Range other) const {
    return {begin < other.begin ? other.begin : begin, end < other.end ? end : other.end};
  }
  bool contains(int64_t index) const { return begin <= index && index < end; }

  int64_t begin, end;
};

/// One worker's view of the tasks. It takes its own *share* first, and then helps with the others.
///
/// The shares are consecutive, as those of PyTorch's operators are. So a thread mostly reads what it wrote in the
/// operator before, and finds that in its own cache.
class TaskQueue {
 public:
  struct alignas(tuning::kCacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  TaskQueue(std::span<Share> shares, size_t own) : shares_(shares), current_(own), left_(shares.size()) {}

  /// Takes the next task, unless all are taken.
  bool pop(int64_t& task);

 private:
  std::span<Share> shares_;
  size_t current_, left_;
};

/// The number of threads worth waking for about `cycles` of work.
int64_t workers_for(double cycles);

/// Runs `worker` on up to `workers` threads. Each sets up its scratch memory, then pops tasks until none is left.
void run_workers(int64_t tasks, int64_t workers, c10::function_ref<void(TaskQueue&)> worker);

/// The same for tasks that share no scratch memory.
void run_tasks(int64_t tasks, int64_t workers, c10::function_ref<void(int64_t)> task);

/// Pre-faults a large, new result, with a separate range for each thread. Otherwise threads with scattered writes would
/// fault on the same huge pages at once, and each would zero its own copy.
void touch_pages(void* data, int64_t bytes);

void clear_in_parallel(void* data, int64_t bytes);

}  // namespace foveal::cpu
