#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <string_view>

namespace foveal {

/// Resizes an image (N, C, H, W) or a volume (N, C, D, H, W) to `size`, which is (H', W') or (D', H', W').
///
/// `mode` is "nearest", "nearest-exact", "bilinear", "trilinear", "bicubic" or "area", as in PyTorch's interpolate, or
/// "label" or "spline". `input` may be uint8, int16 or uint16, and in the nearest and label modes of any integer type
/// or bool. Differentiable to any order.
FOVEAL_API at::Tensor resize(const at::Tensor& input, at::IntArrayRef size, std::string_view mode = "bilinear",
                             bool align_corners = false, bool antialias = false);

/// The gradient of resize() for an input whose spatial sizes are `input_size`.
FOVEAL_API at::Tensor resize_backward(const at::Tensor& grad, at::IntArrayRef input_size,
                                      std::string_view mode = "bilinear", bool align_corners = false,
                                      bool antialias = false);

/// resize() > threshold, without storing the resized values.
FOVEAL_API at::Tensor resize_threshold(const at::Tensor& input, at::IntArrayRef size, double threshold,
                                       std::string_view mode = "bilinear", bool align_corners = false,
                                       bool antialias = false);

/// The index of the greatest channel of resize(), without storing the resized values. It is (N, size...), in int64.
FOVEAL_API at::Tensor resize_argmax(const at::Tensor& input, at::IntArrayRef size, std::string_view mode = "bilinear",
                                    bool align_corners = false, bool antialias = false);

}  // namespace foveal
