#include <foveal/multiclass_nms.h>

#include "engines/suppression/arguments.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/multiclass_nms/job.h"

namespace foveal {
namespace ops::multiclass_nms {

using at::Tensor;

std::tuple<Tensor, Tensor, Tensor> detect(const Tensor& boxes, const Tensor& scores, double score_threshold,
                                          double iou_threshold, c10::SymInt max_output, std::string_view fmt) {
  const Checks checks("multiclass_nms");
  const BoxFormat format(checks, fmt);
  checks.rank("boxes", boxes, 3, "(B, N, 4), or as wide as its fmt");
  format.check(checks, "boxes", boxes);
  checks.rank("scores", scores, 3, "(B, N, C)");
  checks.shape("scores", scores, {boxes.sym_size(0), boxes.sym_size(1), scores.sym_size(2)});
  checks.real("scores", scores);
  checks.same_device("scores", scores, "boxes", boxes);
  checks.at_least("max_output", max_output, 0);

  const at::TensorOptions options = boxes.options().dtype(at::kLong);
  const Tensor indices = allocate({boxes.sym_size(0), max_output}, options),
               classes = allocate(indices.sym_sizes(), options);
  const Tensor counts = allocate({boxes.sym_size(0)}, options);
  if (!needs_values(counts)) return {indices, classes, counts};
  if (indices.numel() == 0 || scores.numel() == 0) return {indices.fill_(-1), classes.fill_(-1), counts.zero_()};
  const SuppressionRule rule{format.working_threshold(compute_type(boxes), iou_threshold), indices.size(1)};
  const bool copies = !format.is_basic() || is_expanded(boxes);
  for_each_part({boxes, scores, indices, classes, counts}, 1, copies ? 8 * boxes.numel() : 0, [&](at::TensorList part) {
    const Tensor rows = format.to_basic(part[0], compute_type(boxes)).contiguous(),
                 table = readable(part[1], ranking_type(scores));
    launch(boxes.device(), DetectionJob{.measure = format.measure(),
                                        .boxes = view_of(rows),
                                        .scores = view_of(table),
                                        .score_threshold = score_threshold,
                                        .rule = rule,
                                        .indices = part[2].data_ptr<int64_t>(),
                                        .classes = part[3].data_ptr<int64_t>(),
                                        .counts = part[4].data_ptr<int64_t>()});
  });
  return {indices, classes, counts};
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<detect>(library,
                 {.schema = "multiclass_nms(Tensor boxes, Tensor scores, float score_threshold, float iou_threshold, "
                            "SymInt max_output, str fmt='xyxy') -> (Tensor, Tensor, Tensor)",
                  .has_constant_results = true});
}

}  // namespace ops::multiclass_nms

std::tuple<at::Tensor, at::Tensor, at::Tensor> multiclass_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                                              double score_threshold, double iou_threshold,
                                                              int64_t max_output, std::string_view fmt) {
  return invoke_for_tensors<3>("foveal::multiclass_nms", boxes, scores, score_threshold, iou_threshold, max_output,
                               fmt);
}

}  // namespace foveal
