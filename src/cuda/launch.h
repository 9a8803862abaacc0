#pragma once

#include <c10/core/Device.h>

#include "cuda/threads/nms.h"
#include "cuda/threads/points.h"
#include "cuda/threads/regions.h"

namespace foveal::cuda {

/// The blocks of a launch. Beyond a limit, each thread takes several indices.
struct LaunchShape {
  static constexpr int kBlockSize = 128;

  static LaunchShape covering(int64_t count) {
    constexpr int64_t kMostBlocks = 1 << 16;
    return {count, geometry::lesser((count + kBlockSize - 1) / kBlockSize, kMostBlocks)};
  }

  template <typename Thread>
  FOVEAL_PORTABLE void run(const Thread& thread, int64_t block, int64_t index_in_block) const {
    for (int64_t index = block * kBlockSize + index_in_block; index < count; index += blocks * kBlockSize)
      thread(index);
  }

  int64_t count, blocks;
};

/// Runs `thread` for each index below `count`, on the device's current stream. launch.cu defines this for a GPU, and
/// the tests define it for the host.
template <typename Thread>
void launch_threads(c10::Device device, int64_t count, const Thread& thread);

#define FOVEAL_INSTANTIATE_LAUNCH(...) template void launch_threads(c10::Device, int64_t, const __VA_ARGS__&);

#define FOVEAL_INSTANTIATE_LAUNCHES_IN(T)              \
  FOVEAL_INSTANTIATE_LAUNCH(ArgmaxThread<T>)           \
  FOVEAL_INSTANTIATE_LAUNCH(DeformAttnThread<T>)       \
  FOVEAL_INSTANTIATE_LAUNCH(DeformConvThread<T>)       \
  FOVEAL_INSTANTIATE_LAUNCH(GridSampleThread<T, 2, 1>) \
  FOVEAL_INSTANTIATE_LAUNCH(GridSampleThread<T, 2, 2>) \
  FOVEAL_INSTANTIATE_LAUNCH(GridSampleThread<T, 2, 4>) \
  FOVEAL_INSTANTIATE_LAUNCH(GridSampleThread<T, 3, 1>) \
  FOVEAL_INSTANTIATE_LAUNCH(GridSampleThread<T, 3, 2>) \
  FOVEAL_INSTANTIATE_LAUNCH(GridSampleThread<T, 3, 4>) \
  FOVEAL_INSTANTIATE_LAUNCH(LinearRegionThread<T>)     \
  FOVEAL_INSTANTIATE_LAUNCH(OverlapThread<T>)          \
  FOVEAL_INSTANTIATE_LAUNCH(RankThread<T>)             \
  FOVEAL_INSTANTIATE_LAUNCH(RoiPoolThread<T>)          \
  FOVEAL_INSTANTIATE_LAUNCH(RoundSums<T>)

#define FOVEAL_INSTANTIATE_LAUNCHES      \
  FOVEAL_INSTANTIATE_LAUNCHES_IN(float)  \
  FOVEAL_INSTANTIATE_LAUNCHES_IN(double) \
  FOVEAL_INSTANTIATE_LAUNCH(ResolveThread)

}  // namespace foveal::cuda
