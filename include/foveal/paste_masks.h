#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>

namespace foveal {

/// Resizes each of `masks`, (K, h, w), bilinearly to its box, (K, 4) as (x1, y1, x2, y2), and pastes it into its own
/// image.
///
/// Returns (K, height, width), which is differentiable to any order in both. With a `threshold` in (0, 1], it returns
/// the bool mask of pixels >= `threshold` instead.
FOVEAL_API at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, int64_t height, int64_t width,
                                  std::optional<double> threshold = std::nullopt);

/// The gradients of paste_masks() for the masks and the boxes. One that `output_mask` leaves out is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> paste_masks_backward(const at::Tensor& grad, const at::Tensor& masks,
                                                                   const at::Tensor& boxes,
                                                                   std::array<bool, 2> output_mask = {true, true});

}  // namespace foveal
