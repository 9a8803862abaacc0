// Chooses correlation's kernels. The cells and their gradient are held in scratch memory if the window interpolates,
// and in the samples themselves otherwise.
#include "ops/correlation/cuda/cells.h"
#include "ops/correlation/cuda/cost_volume.h"
#include "ops/correlation/cuda/lookup.h"

namespace foveal::cuda {
namespace {

/// Tiles need float32 and 32-bit offsets. All else has 64-bit offsets.
template <typename T, bool kHasTiles>
void correlate(Device device, const CorrelationJob& job, const View& cells) {
  using Base = WindowKernel<T, std::conditional_t<kHasTiles, uint32_t, uint64_t>>;
  const auto start = [&](const auto& work) { launch(device, blocks_for(int64_t(work.threads)), work); };
  const auto start_tiles = [&](const auto& work) { launch(device, work.blocks, work); };
  const int64_t all_cells = cells.size[1] * cells.size[2];
  const bool contracts = job.coordinates_gradient.data != nullptr;
  if (!job.is_backward || contracts) {
    if constexpr (kHasTiles) {
      start_tiles(MultiplyTiles(job, cells));
    } else {
      start(Multiply<Base>(job, cells, all_cells));
    }
  }
  if (!job.is_backward && job.window.blends) start(Blend<Base>(job, cells, job.samples.size[1] * job.samples.size[2]));
  if (contracts) start(Contract<Base>(job, cells, 1));
  if (job.first_gradient.data == nullptr && job.second_gradient.data == nullptr) return;
  if (job.window.blends) start(Spread<Base>(job, cells, all_cells));
  if (kHasTiles && job.first_gradient.data != nullptr) start_tiles(TileGradient<false>(job, cells, {}));
  const View summed = job.window.blends ? job.second_gradient : View();
  accumulate(device, {&summed, 1}, [&](std::span<const Sums> sums) {
    if constexpr (!kHasTiles) {
      start(MapGradients<Base>(job, cells, sums[0]));
    } else if (sums[0].is_wanted()) {
      start_tiles(TileGradient<true>(job, cells, sums[0]));
    }
  });
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const CorrelationJob& job, Device device) {
  dispatch_compute_type(job.first.element, [&]<typename T>(T) {
    View cells = job.samples;
    Memory memory;
    if (job.window.blends) {
      cells.size[1] = job.window.cells(1), cells.size[2] = job.window.cells(0);
      for (int64_t axis = 4, stride = 1; axis >= 0; stride *= cells.size[axis--]) cells.stride[axis] = stride;
      memory = allocate_bytes(device, cells.elements() * int64_t{sizeof(T)});
      cells.data = memory.get();
      cells.element = kElementOf<T>;
    }
    VariantChoice choice{job.first.element, /*vector_width=*/1};
    choice.require_small({&job.first, &job.second, &job.coordinates, &job.samples, &cells});
    choice.require(std::is_same_v<T, float> && (!job.window.blends || job.window.dilation == 1));
    if (!choice.is_lean || !takes_route(Route::kLeanKernels, job.window.blends || VolumeKernel::pays(job)))
      return correlate<T, false>(device, job, cells);
    job.window.blends ? correlate<float, true>(device, job, cells) : cost_volume_in_tiles(device, job);
  });
}

}  // namespace foveal::cuda
