#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

namespace foveal {

/// Soft-NMS of `boxes`, (K, k), with `scores`, (K). It repeatedly selects the box with the highest score, decays the
/// scores of those that overlap it, and drops those below `min_score`.
///
/// With the `method` "linear", a score is multiplied by 1 - IoU where the IoU is at least `iou_threshold`. With
/// "gaussian" it is multiplied by exp(-IoU^2 / sigma). `fmt` is as for box_iou(). With `idxs`, (K), a box decays only
/// those of its own class. Returns the int64 indices and the decayed scores, in selection order. Neither is
/// differentiable.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                                       double iou_threshold = 0.3, double sigma = 0.5,
                                                       double min_score = 1e-3, std::string_view method = "linear",
                                                       std::optional<int64_t> max_output = std::nullopt,
                                                       std::string_view fmt = "xyxy",
                                                       const std::optional<at::Tensor>& idxs = std::nullopt);

}  // namespace foveal
