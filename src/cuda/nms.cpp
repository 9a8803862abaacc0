#include "kernels/nms.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "cuda/launch.h"

namespace foveal::cuda {

void run(const NmsJob& job, c10::Device device) {
  const int64_t count = job.boxes.size[0];
  const at::TensorOptions longs = at::device(device).dtype(at::kLong);
  const at::Tensor keys = at::empty({count}, longs);
  in_compute_type(job.scores.element, [&]<typename T>(T) {
    launch_threads(device, count, RankThread<T>{job.scores.as<T>(), keys.data_ptr<int64_t>()});
  });
  const at::Tensor order = keys.argsort(/*stable=*/true, /*dim=*/0);

  const at::Tensor kept_count = at::zeros({}, longs);
  const at::Tensor bits = at::zeros({(NmsRound::kBoxes + 1) * NmsRound::kWords}, longs.dtype(at::kInt));
  auto* suppressed = static_cast<unsigned*>(bits.data_ptr());
  for (int64_t first = 0; first < count; first += NmsRound::kBoxes) {
    const NmsRound round{order.const_data_ptr<int64_t>() + first,
                         std::min(count - first, NmsRound::kBoxes),
                         job.max_output,
                         job.kept,
                         kept_count.data_ptr<int64_t>(),
                         suppressed + NmsRound::kWords,
                         suppressed};
    in_compute_type(job.boxes.element, [&]<typename T>(T) {
      const OverlapThread<T> thread{round, job.boxes.as<T>(), job.classes,
                                    geometry::largest_not_above<T>(job.iou_threshold)};
      launch_threads(device, round.count * thread.kThreadsPerCandidate, thread);
    });
    launch_threads(device, 1, ResolveThread{round});
  }
  *job.kept_count = kept_count.item<int64_t>();  // the only wait for the device in foveal
}

}  // namespace foveal::cuda
