#include <foveal/nms.h>

#include "engines/suppression/arguments.h"
#include "engines/suppression/job.h"
#include "layer/accelerate/redirection.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace ops::nms {

at::Tensor suppress(const Checks& checks, const at::Tensor& dets, const at::Tensor& scores,
                    const std::optional<at::Tensor>& idxs, double iou_threshold,
                    const std::optional<c10::SymInt>& max_output, std::string_view fmt, std::string_view mode,
                    bool greedy) {
  const BoxFormat format(checks, fmt, mode);
  checks.that(mode != "giou" && mode != "ciou", "mode must be one of 'iou', 'iof', 'diou' and 'probiou', but is '",
              mode, "'");
  at::Tensor kept = allocate_kept(checks, format, dets, scores, idxs, max_output);
  if (!needs_values(kept)) return kept;
  const at::Tensor boxes = format.to_basic(dets, compute_type(dets)).contiguous();
  const at::Tensor ranking = packed(scores, ranking_type(scores)), classes = class_numbers(idxs);
  int64_t kept_count = 0;
  launch(dets.device(),
         SuppressionJob{.measure = format.measure(),
                        .boxes = view_of(boxes),
                        .scores = view_of(ranking),
                        .classes = idxs ? classes.const_data_ptr<int64_t>() : nullptr,
                        .rule = {format.working_threshold(compute_type(dets), iou_threshold), kept.size(0), greedy},
                        .kept = kept.data_ptr<int64_t>(),
                        .kept_count = &kept_count});
  return shortened(kept, kept_count);
}

at::Tensor nms_kernel(const at::Tensor& dets, const at::Tensor& scores, double iou_threshold,
                      std::optional<c10::SymInt> max_output, std::string_view fmt, std::string_view mode, bool greedy) {
  return suppress(Checks("nms"), dets, scores, std::nullopt, iou_threshold, max_output, fmt, mode, greedy);
}

at::Tensor batched_nms_kernel(const at::Tensor& dets, const at::Tensor& scores, const at::Tensor& idxs,
                              double iou_threshold, std::optional<c10::SymInt> max_output, std::string_view fmt,
                              std::string_view mode, bool greedy) {
  return suppress(Checks("batched_nms"), dets, scores, idxs, iou_threshold, max_output, fmt, mode, greedy);
}

/// torchvision's CUDA kernel takes its threshold as a float32.
double as_in_cuda_kernel(double threshold) {
  return float(threshold);
}

void round_threshold_on_gpu(torch::jit::Stack& call) {
  if (is_on_gpu(call[0].toTensor())) call[2] = as_in_cuda_kernel(call[2].toDouble());
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  offer({.original = "torchvision::nms", .replacement = "foveal::nms", .adapt = round_threshold_on_gpu});
  define_unrecorded("foveal::_torchvisions_gpu_threshold(float threshold) -> float",
                    [](torch::jit::Stack& stack) { stack.back() = as_in_cuda_kernel(stack.back().toDouble()); });
  define<nms_kernel>(library,
                     {.schema = "nms(Tensor dets, Tensor scores, float iou_threshold, SymInt? max_output=None, "
                                "str fmt='xyxy', str mode='iou', bool greedy=True) -> Tensor",
                      .has_constant_results = true,
                      .has_data_dependent_shape = true});
  define<batched_nms_kernel>(
      library, {.schema = "batched_nms(Tensor dets, Tensor scores, Tensor idxs, float iou_threshold, "
                          "SymInt? max_output=None, str fmt='xyxy', str mode='iou', bool greedy=True) -> Tensor",
                .has_constant_results = true,
                .has_data_dependent_shape = true});
}

}  // namespace ops::nms

at::Tensor nms(const at::Tensor& dets, const at::Tensor& scores, double iou_threshold,
               std::optional<int64_t> max_output, std::string_view fmt, std::string_view mode, bool greedy) {
  return invoke_for_tensor("foveal::nms", dets, scores, iou_threshold, max_output, fmt, mode, greedy);
}

at::Tensor batched_nms(const at::Tensor& dets, const at::Tensor& scores, const at::Tensor& idxs, double iou_threshold,
                       std::optional<int64_t> max_output, std::string_view fmt, std::string_view mode, bool greedy) {
  return invoke_for_tensor("foveal::batched_nms", dets, scores, idxs, iou_threshold, max_output, fmt, mode, greedy);
}

}  // namespace foveal
