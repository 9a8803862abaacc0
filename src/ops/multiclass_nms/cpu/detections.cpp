#include "engines/suppression/cpu/suppressor.h"
#include "ops/multiclass_nms/cpu/best_scores.h"
#include "ops/multiclass_nms/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Batch = const std::vector<int64_t>&;
/// Calls its argument with an image's candidates, batch after batch, until that returns false.
using ForEachBatch = c10::function_ref<void(c10::function_ref<bool(Batch)>)>;

void detect(const DetectionJob& job, int64_t image, ForEachBatch for_each_batch) {
  using Candidate = Suppressor::Candidate;
  const int64_t boxes = job.scores.size[1], classes = job.scores.size[2], first = image * job.rule.max_output;
  std::fill_n(job.indices + first, job.rule.max_output, -1);
  std::fill_n(job.classes + first, job.rule.max_output, -1);
  const int64_t columns = job.boxes.size[2];
  const View rows{job.boxes.address(image * boxes * columns), job.boxes.element, 2, {boxes, columns}, {columns, 1}};
  const auto suppressor =
      Suppressor::make(job.measure, job.rule, rows, std::vector<int64_t>(classes, boxes), boxes * classes);
  for_each_batch([&](Batch places) {
    suppressor->offer(
        std::ssize(places), [&](int64_t i) { return Candidate{places[i] / classes, places[i] % classes}; },
        [&](const Candidate& kept, int64_t place) {
          job.indices[first + place] = kept.box, job.classes[first + place] = kept.class_index;
        });
    return !suppressor->is_full();
  });
  job.counts[image] = suppressor->kept_count();
}

}  // namespace

template <>
FOVEAL_KERNEL_API void run(const DetectionJob& job) {
  dispatch_compute_type(job.scores.element, [&]<typename Score>(Score) {
    const BestScores<Score> best(job.scores, job.score_threshold);
    const int64_t images = job.scores.size[0];
    run_tasks(images, workers_for(double(job.scores.elements()) / 4), [&](int64_t image) {
      detect(job, image,
             [&](c10::function_ref<bool(Batch)> visit) { best.for_each_batch(image, 2 * job.rule.max_output, visit); });
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
