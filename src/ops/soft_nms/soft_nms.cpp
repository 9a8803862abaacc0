#include <foveal/soft_nms.h>

#include "engines/suppression/arguments.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/soft_nms/job.h"

namespace foveal {
namespace ops::soft_nms {

using at::Tensor;

std::tuple<Tensor, Tensor> suppress(const Tensor& boxes, const Tensor& scores, double iou_threshold, double sigma,
                                    double min_score, std::string_view method, std::optional<c10::SymInt> max_output,
                                    std::string_view fmt, const std::optional<Tensor>& idxs) {
  const Checks checks("soft_nms");
  const BoxFormat format(checks, fmt);
  checks.that(method == "linear" || method == "gaussian", "method must be 'linear' or 'gaussian', but is '", method,
              "'");
  checks.that(method == "linear" || sigma > 0, "sigma must be above 0, but is ", sigma);
  checks.that(scores.defined(), "scores must be a tensor, but is undefined");
  const Tensor kept = allocate_kept(checks, format, boxes, scores, idxs, max_output);
  const at::ScalarType result_type = scores.is_floating_point() ? scores.scalar_type() : at::kFloat;
  if (!needs_values(kept)) return {kept, allocate(kept.sym_sizes(), kept.options().dtype(result_type))};

  const bool is_wide = format.working_type(compute_type(boxes)) == at::kDouble || ranking_type(scores) == at::kDouble ||
                       boxes.size(0) > 1 << 24;
  const at::ScalarType type = is_wide ? at::kDouble : at::kFloat;
  const Tensor rows = format.to_basic(boxes, type).contiguous(), ranking = packed(scores, type),
               classes = class_numbers(idxs);
  const Tensor kept_scores = allocate(kept.sym_sizes(), ranking.options());
  // Limits are rounded as the numbers that they are compared with.
  const auto rounded = [](double limit, const Tensor& like) {
    return compute_type(like) == at::kDouble ? limit : double(float(limit));
  };
  int64_t kept_count = 0;
  launch(boxes.device(), SoftSuppressionJob{.measure = format.measure(),
                                            .boxes = view_of(rows),
                                            .scores = view_of(ranking),
                                            .classes = idxs ? classes.const_data_ptr<int64_t>() : nullptr,
                                            .is_gaussian = method == "gaussian",
                                            .threshold = iou_threshold,
                                            .sigma = sigma,
                                            .min_score = rounded(min_score, scores),
                                            .max_output = kept.size(0),
                                            .kept = kept.data_ptr<int64_t>(),
                                            .kept_scores = view_of(kept_scores),
                                            .kept_count = &kept_count});
  return {shortened(kept, kept_count), converted(shortened(kept_scores, kept_count), result_type)};
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<suppress>(library,
                   {.schema = "soft_nms(Tensor boxes, Tensor scores, float iou_threshold=0.3, float sigma=0.5, "
                              "float min_score=0.001, str method='linear', SymInt? max_output=None, str fmt='xyxy', "
                              "Tensor? idxs=None) -> (Tensor, Tensor)",
                    .has_constant_results = true,
                    .has_data_dependent_shape = true});
}

}  // namespace ops::soft_nms

std::tuple<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                                            double sigma, double min_score, std::string_view method,
                                            std::optional<int64_t> max_output, std::string_view fmt,
                                            const std::optional<at::Tensor>& idxs) {
  return invoke_for_tensors<2>("foveal::soft_nms", boxes, scores, iou_threshold, sigma, min_score, method, max_output,
                               fmt, idxs);
}

}  // namespace foveal
