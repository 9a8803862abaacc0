#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace foveal {

/// Non-maximum suppression. Visits the boxes by descending score, and keeps each unless its IoU with a kept box exceeds
/// `iou_threshold`.
///
/// `dets` is (K, k), and `scores` is (K). The overlap is box_iou() of the better box and the worse, in that `fmt` and
/// `mode`. Returns the int64 indices of the kept boxes, best first; ties go to the lower index. The work stops once
/// `max_output` boxes are kept. Unless `greedy`, a box that has been suppressed still suppresses others, as in Fast
/// NMS.
FOVEAL_API at::Tensor nms(const at::Tensor& dets, const at::Tensor& scores, double iou_threshold,
                          std::optional<int64_t> max_output = std::nullopt, std::string_view fmt = "xyxy",
                          std::string_view mode = "iou", bool greedy = true);

/// As nms(), but a box only suppresses those of its own class. `idxs` is (K). `max_output` counts all classes together.
FOVEAL_API at::Tensor batched_nms(const at::Tensor& dets, const at::Tensor& scores, const at::Tensor& idxs,
                                  double iou_threshold, std::optional<int64_t> max_output = std::nullopt,
                                  std::string_view fmt = "xyxy", std::string_view mode = "iou", bool greedy = true);

}  // namespace foveal
