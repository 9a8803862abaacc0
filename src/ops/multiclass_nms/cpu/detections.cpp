#include "engines/suppression/cpu/suppressor.h"
#include "ops/multiclass_nms/cpu/best_scores.h"
#include "ops/multiclass_nms/job.h"

namespace foveal::cpu::FOVEAL_ISA {
namespace {

using Batch = const std::vector<int64_t>&;
/// Calls its argument with an image's candidates, batch after batch, until that returns false.
using ForEachBatch = c10::function_ref<void(c10::function_ref<bool(Batch)>)>;

/// Returns how many it kept.
template <typename T, typename Overlap>
int64_t detect(const DetectionJob& job, const Overlap& overlap, int64_t image, ForEachBatch for_each_batch) {
  using Candidate = typename Suppressor<Overlap, T>::Candidate;
  const int64_t boxes = job.scores.size[1], classes = job.scores.size[2], first = image * job.rule.max_output;
  const std::span<const T> rows(job.boxes.as<T>() + image * boxes * Overlap::kColumns, boxes * Overlap::kColumns);
  Suppressor<Overlap, T> suppressor(overlap, job.rule, rows, std::vector<int64_t>(classes, boxes), boxes * classes);
  for_each_batch([&](Batch places) {
    suppressor.offer(
        std::ssize(places), [&](int64_t i) { return Candidate{places[i] / classes, places[i] % classes}; },
        [&](const Candidate& kept, int64_t place) {
          job.indices[first + place] = kept.box, job.classes[first + place] = kept.class_index;
        });
    return !suppressor.is_full();
  });
  return suppressor.kept_count();
}

void detect(const DetectionJob& job, int64_t image, ForEachBatch for_each_batch) {
  std::fill_n(job.indices + image * job.rule.max_output, job.rule.max_output, -1);
  std::fill_n(job.classes + image * job.rule.max_output, job.rule.max_output, -1);
  job.measure.visit_ratio([&]<typename Overlap>(const Overlap& overlap) {
    in_box_type<Overlap>(job.boxes.element,
                         [&]<typename T>(T) { job.counts[image] = detect<T>(job, overlap, image, for_each_batch); });
  });
}

}  // namespace

template <>
void run(const DetectionJob& job) {
  in_compute_type(job.scores.element, [&]<typename Score>(Score) {
    const BestScores<Score> best(job.scores, job.score_threshold);
    const int64_t images = job.scores.size[0];
    run_tasks(images, workers_for(double(job.scores.elements()) / 4), [&](int64_t image) {
      detect(job, image,
             [&](c10::function_ref<bool(Batch)> visit) { best.for_each_batch(image, 2 * job.rule.max_output, visit); });
    });
  });
}

}  // namespace foveal::cpu::FOVEAL_ISA
