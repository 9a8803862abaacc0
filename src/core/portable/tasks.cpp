#include "core/portable/tasks.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/huge_pages.h"
#include "core/portable/tuning.h"
#include "core/routes.h"
#include "core/services.h"

namespace foveal::cpu {

bool TaskQueue::pop(int64_t& task) {
  for (; left_ > 0; --left_, current_ = (current_ + 1) % shares_.size()) {
    Share& share = shares_[current_];
    // Looking first keeps the cache line of a finished share from moving between all cores.
    if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
    task = share.next.fetch_add(1, std::memory_order_relaxed);
    if (task < share.end) return true;
  }
  return false;
}

int64_t workers_for(double cycles) {
  if (takes_route(Route::kAllThreads, /*is_preferred=*/false)) return services.available_threads();
  return int64_t(std::clamp(cycles / tuning::kCyclesPerWorker, 1.0, double(services.available_threads())));
}

void run_workers(int64_t tasks, int64_t workers, c10::function_ref<void(TaskQueue&)> worker) {
  if (tasks == 0) return;
  workers = std::min(workers, tasks);
  if (workers <= 1) {
    TaskQueue::Share all{0, tasks};
    TaskQueue queue({&all, 1}, 0);
    return worker(queue);
  }
  std::vector<TaskQueue::Share> shares(workers);
  for (int64_t index = 0; index < workers; ++index) {
    const Range own = Range::part(tasks, workers, index);
    shares[index].next.store(own.begin, std::memory_order_relaxed);
    shares[index].end = own.end;
  }
  services.run_on_threads(workers, [&](int64_t thread) {
    tally("turns of further threads", thread > 0 ? 1 : 0);
    TaskQueue queue(shares, thread);
    worker(queue);
  });
}

void run_tasks(int64_t tasks, int64_t workers, c10::function_ref<void(int64_t)> task) {
  run_workers(tasks, workers, [&](TaskQueue& queue) {
    for (int64_t index = 0; queue.pop(index);) task(index);
  });
}

void clear_in_parallel(void* data, int64_t bytes) {
  const int64_t workers = workers_for(double(bytes) / 16);
  run_tasks(workers, workers, [&](int64_t task) {
    const Range part = Range::part(bytes, workers, task);
    std::memset(static_cast<char*>(data) + part.begin, 0, part.size());
  });
}

void touch_pages(void* data, int64_t bytes) {
  if (bytes < tuning::kStreamedBytes) return;  // the allocator reuses smaller blocks, already faulted in
  const int64_t pages = bytes / int64_t{kHugePage}, workers = std::min(workers_for(double(bytes)), pages);
  if (workers == 1) return;
  run_tasks(workers, workers, [&](int64_t task) {
    const Range own = Range::part(pages, workers, task);
    for (int64_t page = own.begin; page < own.end; ++page) static_cast<char*>(data)[page * kHugePage] = 0;
  });
}

}  // namespace foveal::cpu
