#pragma once

#include "core/cuda/kernel.h"
#include "engines/points/job.h"

namespace foveal::cuda {

/// Carries values to the device as its arguments. Unlike a copy from pageable memory, a graph can capture that.
struct UploadValues : Kernel {
  FOVEAL_PORTABLE void operator()(Shared& /*shared*/) const {
    if (thread_index() < count) store(to + thread_index(), values[thread_index()]);
  }

  double* to;
  int count;
  double values[kThreads] = {};
};

/// Points `fill.many` to a copy on the device, and returns that copy.
inline Memory move_to_device(Device device, Fill& fill) {
  if (fill.many == nullptr) return {};
  Memory memory = allocate_bytes(device, fill.count * int64_t{sizeof(double)});
  auto* copy = static_cast<double*>(memory.get());
  for (int64_t first = 0; first < fill.count; first += Kernel::kThreads) {
    UploadValues work{{}, copy + first, int(std::min<int64_t>(fill.count - first, Kernel::kThreads))};
    std::copy_n(fill.many + first, work.count, work.values);
    launch(device, 1, work);
  }
  fill.many = copy;
  return memory;
}

}  // namespace foveal::cuda
