#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <string_view>
#include <tuple>

namespace foveal {

/// The IoU of every box of `boxes1`, (..., N, k), with every box of `boxes2`, (..., M, k), as (..., N, M). If `paired`,
/// the boxes are broadcast against each other and give (..., N).
///
/// `fmt` is "xyxy", "xywh" or "cxcywh" for upright boxes, "cxcywhr", "xywhr" or "xyxyxyxy" for rotated ones (in
/// degrees, anticlockwise), "xyzxyz" for cuboids, and "cxcyczwhdr" for cuboids that are turned about z. `mode` is
/// "iou", "iof" (over the first box's area), for upright boxes "giou", "diou" or "ciou", or for rotated boxes
/// "probiou". `eps` is added to the union, and to the enclosing box's area or diagonal. The result is float64 if either
/// list is, and otherwise float32. Differentiable to any order in both.
FOVEAL_API at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view fmt = "xyxy",
                              std::string_view mode = "iou", bool paired = false, double eps = 0);

/// The gradients of box_iou() for both lists. `grad` has the output's shape. A gradient that `output_mask` leaves out
/// is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> box_iou_backward(const at::Tensor& grad, const at::Tensor& boxes1,
                                                               const at::Tensor& boxes2, std::string_view fmt = "xyxy",
                                                               std::string_view mode = "iou", bool paired = false,
                                                               std::array<bool, 2> output_mask = {true, true},
                                                               double eps = 0);

}  // namespace foveal
