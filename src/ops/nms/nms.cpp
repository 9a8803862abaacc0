#include <foveal/nms.h>

#include "core/dispatch/checks.h"
#include "core/dispatch/operator.h"
#include "core/dispatch/tensors.h"
#include "core/launch.h"
#include "engines/suppression/job.h"
#include "geometry/overlap.h"

namespace foveal {
namespace {

/// Classes as int64. Detectors often keep them in a floating column, where any two distinct values are two classes.
at::Tensor class_numbers(const at::Tensor& idxs) {
  if (!idxs.defined() || !idxs.is_floating_point()) return packed(idxs, at::kLong);
  return packed(idxs, at::kDouble).add(0.0).view(at::kLong);  // adding zero turns -0 into +0
}

at::Tensor suppress(const Checks& checks, const at::Tensor& dets, const at::Tensor& scores,
                    const std::optional<at::Tensor>& idxs, double iou_threshold,
                    const std::optional<c10::SymInt>& max_output) {
  // Classes gathered from an empty list have no second axis.
  if (idxs && dets.defined() && dets.dim() == 1 && dets.sym_numel() == 0)
    return allocate({0}, dets.options().dtype(at::kLong));
  checks.rank("boxes", dets, 2, "(K, 4)");
  const c10::SymInt count = dets.sym_size(0);
  checks.shape("boxes", dets, {count, 4});
  checks.real("boxes", dets);
  const auto check_column = [&](const char* name, const at::Tensor& column) {
    checks.shape(name, column, {count});
    if (column.scalar_type() != at::kBool) checks.real(name, column);
    checks.same_device(name, column, "boxes", dets);
  };
  check_column("scores", scores);
  if (idxs) check_column("idxs", *idxs);
  if (max_output) checks.at_least("max_output", *max_output, 0);

  at::Tensor kept = allocate({max_output ? count.min(*max_output) : count}, dets.options().dtype(at::kLong));
  if (!needs_values(kept)) return kept;
  const at::Tensor boxes = packed(dets, compute_type(dets));
  const at::Tensor ranking = packed(scores, scores.is_floating_point() ? compute_type(scores) : at::kDouble);
  const at::Tensor classes = class_numbers(idxs.value_or(at::Tensor()));
  int64_t kept_count = 0;
  launch(dets.device(),
         SuppressionJob<geometry::UprightOverlap<2>>{.overlap = {},
                                                     .boxes = view_of(boxes),
                                                     .scores = view_of(ranking),
                                                     .classes = idxs ? classes.const_data_ptr<int64_t>() : nullptr,
                                                     .rule = {iou_threshold, kept.size(0)},
                                                     .kept = kept.data_ptr<int64_t>(),
                                                     .kept_count = &kept_count});
  // Nobody else has seen this tensor, so it can shrink in place, without the cost of an operator call.
  kept.unsafeGetTensorImpl()->set_sizes_contiguous({kept_count});
  return kept;
}

at::Tensor among_all(const at::Tensor& dets, const at::Tensor& scores, double iou_threshold,
                     std::optional<c10::SymInt> max_output) {
  return suppress(Checks("nms"), dets, scores, std::nullopt, iou_threshold, max_output);
}

at::Tensor within_classes(const at::Tensor& dets, const at::Tensor& scores, const at::Tensor& idxs,
                          double iou_threshold, std::optional<c10::SymInt> max_output) {
  return suppress(Checks("batched_nms"), dets, scores, idxs, iou_threshold, max_output);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<among_all>(
      library, {.schema = "nms(Tensor dets, Tensor scores, float iou_threshold, SymInt? max_output=None) -> Tensor",
                .has_integer_results = true,
                .has_data_dependent_shape = true});
  define<within_classes>(library, {.schema = "batched_nms(Tensor dets, Tensor scores, Tensor idxs, "
                                             "float iou_threshold, SymInt? max_output=None) -> Tensor",
                                   .has_integer_results = true,
                                   .has_data_dependent_shape = true});
}

at::Tensor nms(const at::Tensor& dets, const at::Tensor& scores, double iou_threshold,
               std::optional<int64_t> max_output) {
  return invoke_for_tensor("foveal::nms", dets, scores, iou_threshold, max_output);
}

at::Tensor batched_nms(const at::Tensor& dets, const at::Tensor& scores, const at::Tensor& idxs, double iou_threshold,
                       std::optional<int64_t> max_output) {
  return invoke_for_tensor("foveal::batched_nms", dets, scores, idxs, iou_threshold, max_output);
}

}  // namespace foveal
