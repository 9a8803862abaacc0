#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>
#include <string_view>
#include <tuple>

namespace foveal {

/// The post-processing of a one-stage detector, with static output shapes.
///
/// `boxes` is (B, N, k) in the format `fmt`, as for box_iou(), and `scores` is (B, N, C). Each box and class whose
/// score is above `score_threshold` is a candidate, nms() runs within each class, and the best `max_output` of an image
/// stay. Returns their box indices and their classes, each (B, max_output) and padded with -1, and their counts, (B).
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor> multiclass_nms(const at::Tensor& boxes,
                                                                         const at::Tensor& scores,
                                                                         double score_threshold, double iou_threshold,
                                                                         int64_t max_output,
                                                                         std::string_view fmt = "xyxy");

}  // namespace foveal
