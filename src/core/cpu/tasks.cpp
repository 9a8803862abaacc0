#include "core/cpu/tasks.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <exception>

#include "core/cpu/tuning.h"
#include "core/huge_pages.h"

namespace foveal::cpu {

int64_t workers_for(double cycles) {
  if (at::in_parallel_region()) return 1;
  return int64_t(std::clamp(cycles / tuning::kCyclesPerWorker, 1.0, double(at::get_num_threads())));
}

void run_workers(int64_t tasks, int64_t workers, c10::function_ref<void(TaskQueue&)> worker) {
  if (tasks == 0) return;
  struct Shared {
    TaskQueue queue;
    c10::function_ref<void(TaskQueue&)> worker;
    std::atomic_flag has_failed{};
    std::exception_ptr failure{};
  } shared{TaskQueue(tasks), worker};
  workers = std::min(workers, tasks);
  if (workers <= 1) return worker(shared.queue);

  const auto work = [](int64_t /*begin*/, int64_t /*end*/, void* context) {
    auto& state = *static_cast<Shared*>(context);
    try {
      state.worker(state.queue);
    } catch (...) {
      if (!state.has_failed.test_and_set()) state.failure = std::current_exception();
    }
  };
  // Unlike at::parallel_for, this is compiled inside torch, so foveal needs no OpenMP runtime of its own.
  const bool has_run = torch_parallel_for(0, workers, /*grain_size=*/1, work, &shared) == AOTI_TORCH_SUCCESS;
  if (shared.failure) std::rethrow_exception(shared.failure);
  TORCH_CHECK(has_run, "foveal could not start torch's threads");
}

void run_tasks(int64_t tasks, int64_t workers, c10::function_ref<void(int64_t)> task) {
  run_workers(tasks, workers, [&](TaskQueue& queue) {
    for (int64_t index = 0; queue.pop(index);) task(index);
  });
}

void touch_pages(void* data, int64_t bytes) {
  if (bytes < tuning::kStreamedBytes) return;  // the allocator keeps smaller blocks, with their pages
  const int64_t pages = bytes / int64_t{kHugePage}, workers = std::min(workers_for(double(bytes)), pages);
  if (workers == 1) return;
  run_tasks(workers, workers, [&](int64_t task) {
    const Range own = Range::part(pages, workers, task);
    for (int64_t page = own.begin; page < own.end; ++page) static_cast<char*>(data)[page * kHugePage] = 0;
  });
}

}  // namespace foveal::cpu
