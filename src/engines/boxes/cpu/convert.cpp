#include "core/portable/tasks.h"
#include "engines/boxes/job.h"

namespace foveal::cpu::FOVEAL_ISA {

template <>
FOVEAL_KERNEL_API void run(const ConversionJob& job) {
  const int64_t count = job.boxes.size[0], workers = workers_for(double(count) * (job.basic.size[1] == 4 ? 20 : 150));
  run_tasks(workers, workers, [&](int64_t task) {
    const Range own = Range::part(count, workers, task);
    for (int64_t index = own.begin; index < own.end; ++index) job.convert(index);
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
