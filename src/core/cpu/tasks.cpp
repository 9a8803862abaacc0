#include "core/cpu/tasks.h"

#include <algorithm>

#include "core/cpu/tuning.h"
#include "core/huge_pages.h"
#include "core/services.h"

namespace foveal::cpu {

int64_t workers_for(double cycles) {
  return int64_t(std::clamp(cycles / tuning::kCyclesPerWorker, 1.0, double(services.available_threads())));
}

void run_workers(int64_t tasks, int64_t workers, c10::function_ref<void(TaskQueue&)> worker) {
  if (tasks == 0) return;
  TaskQueue queue(tasks);
  workers = std::min(workers, tasks);
  workers <= 1 ? worker(queue) : services.run_on_threads(workers, [&] { worker(queue); });
}

void run_tasks(int64_t tasks, int64_t workers, c10::function_ref<void(int64_t)> task) {
  run_workers(tasks, workers, [&](TaskQueue& queue) {
    for (int64_t index = 0; queue.pop(index);) task(index);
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
