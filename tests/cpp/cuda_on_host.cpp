// Takes the place of the CPU kernels and of the GPU in a copy of the library, so that every CPU call runs the CUDA back
// end: its real launches, with their threads one after the other in a shuffled order.
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cuda/launch.h"
#include "kernels/jobs.h"

namespace foveal::cuda {

template <typename Thread>
void launch_threads(c10::Device /*device*/, int64_t count, const Thread& thread) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): another order for each launch, the same for each run
  thread_local std::mt19937_64 random(0);
  const LaunchShape shape = LaunchShape::covering(count);
  std::vector<int64_t> threads(shape.blocks * LaunchShape::kBlockSize);
  std::iota(threads.begin(), threads.end(), 0);
  std::ranges::shuffle(threads, random);
  for (const int64_t index : threads)
    shape.run(thread, index / LaunchShape::kBlockSize, index % LaunchShape::kBlockSize);
}

FOVEAL_INSTANTIATE_LAUNCHES

}  // namespace foveal::cuda

#define FOVEAL_RUN_ON_HOST(isa, Job)           \
  void foveal::cpu::isa::run(const Job& job) { \
    cuda::run(job, c10::kCPU);                 \
  }
#define FOVEAL_REPLACE_KERNEL(Job) \
  FOVEAL_RUN_ON_HOST(baseline, Job) FOVEAL_RUN_ON_HOST(avx2, Job) FOVEAL_RUN_ON_HOST(avx512, Job)

FOVEAL_REPLACE_KERNEL(ArgmaxJob)
FOVEAL_REPLACE_KERNEL(DeformAttnJob)
FOVEAL_REPLACE_KERNEL(DeformConvJob)
FOVEAL_REPLACE_KERNEL(GridSampleJob)
FOVEAL_REPLACE_KERNEL(LinearRegionJob)
FOVEAL_REPLACE_KERNEL(NmsJob)
FOVEAL_REPLACE_KERNEL(RoiPoolJob)
