// The jobs that are one kernel each.
#include "cuda/accumulator.h"

namespace foveal::cuda {
namespace {

Sweep over_samples(const View& samples, const View& map) {
  int64_t points = samples.size[0];
  for (int axis = 2; axis < samples.rank; ++axis) points *= samples.size[axis];
  return Sweep::over(points, samples.size[1], map.stride[1] == 1);
}

}  // namespace

void run(const LinearRegionJob& job, c10::Device device) {
  in_compute_type(job.samples.element, [&]<typename T>(T) {
    LinearRegionThread<T> thread{over_samples(job.samples, job.levels[0].map), job.boxes<T>(), job.samples,
                                 job.groups(), 0};
    TORCH_CHECK(job.levels.size() <= thread.kMostLevels, "multi_scale_roi_align: on a GPU, features must hold at most ",
                thread.kMostLevels, " levels, but holds ", job.levels.size());
    std::vector<View> results{job.rois_gradient};
    for (size_t level = 0; level < job.levels.size(); ++level) {
      thread.levels[level] = job.levels[level];
      thread.batch_size = std::max(thread.batch_size, job.levels[level].map.size[0]);
      results.push_back(job.pass == Pass::kScatter ? job.levels[level].map : View{});
    }
    accumulate<T>(device, results, [&](const std::vector<Sums<T>>& sums, bool /*is_last_phase*/) {
      thread.rois_gradient = sums[0];
      std::copy(sums.begin() + 1, sums.end(), thread.map_gradients);
      launch_threads(device, thread.sweep.threads(), thread);
    });
  });
}

void run(const RoiPoolJob& job, c10::Device device) {
  const Sweep sweep = over_samples(job.samples, job.level.map);
  in_compute_type(job.samples.element,
                  [&]<typename T>(T) { launch_threads(device, sweep.threads(), RoiPoolThread<T>{sweep, job}); });
}

void run(const ArgmaxJob& job, c10::Device device) {
  const Sweep sweep = over_samples(job.samples, job.map);
  in_compute_type(job.map.element, [&]<typename T>(T) {
    accumulate<T>(device, {job.scatters ? job.map : View{}},
                  [&](const std::vector<Sums<T>>& sums, bool /*is_last_phase*/) {
                    launch_threads(device, sweep.threads(), ArgmaxThread<T>{sweep, job, sums[0]});
                  });
  });
}

void run(const GridSampleJob& job, c10::Device device) {
  const auto run_pass = [&](Pass pass, const View& map, const View& result) {
    const Sweep sweep = over_samples(job.samples, map);
    in_compute_type(map.element, [&]<typename T>(T) {
      accumulate<T>(device, {result}, [&](const std::vector<Sums<T>>& sums, bool /*is_last_phase*/) {
        job.with_stencil_shape([&]<int kRank, int kWidth>() {
          launch_threads(device, sweep.threads(), GridSampleThread<T, kRank, kWidth>{sweep, pass, job, sums[0]});
        });
      });
    });
  };
  if (!job.is_backward) run_pass(Pass::kGather, job.input, {});
  if (job.grid_gradient.data != nullptr) run_pass(Pass::kContract, job.input, job.grid_gradient);
  if (job.input_gradient.data != nullptr) run_pass(Pass::kScatter, job.input_gradient, job.input_gradient);
}

void run(const DeformAttnJob& job, c10::Device device) {
  const View& samples = job.samples;
  const Sweep sweep = Sweep::over(samples.size[0] * samples.size[1] * samples.size[2], samples.size[3], true);
  in_compute_type(samples.element, [&]<typename T>(T) {
    accumulate<T>(device, {job.value_gradient, job.locations_gradient, job.weights_gradient},
                  [&](const std::vector<Sums<T>>& sums, bool /*is_last_phase*/) {
                    launch_threads(device, sweep.threads(),
                                   DeformAttnThread<T>{sweep, job, {sums[0], sums[1], sums[2]}});
                  });
  });
}

}  // namespace foveal::cuda
