#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <tuple>

namespace foveal {

/// The core of DCNv3 and DCNv4: for each position and group, a weighted sum of bilinear samples around a window.
///
/// `input` is (N, H, W, G * D). `offset` is (N, H', W', G, K, 2), as (dx, dy) in pixels, and `mask` is
/// (N, H', W', G, K). Among the K kernel points, y varies fastest. The four lists are (height, width). `offset_scale`
/// scales the offsets, and the window about its centre. Returns (N, H', W', G * D). Differentiable to any order in all
/// three tensors.
FOVEAL_API at::Tensor deform_aggregate(const at::Tensor& input, const at::Tensor& offset, const at::Tensor& mask,
                                       at::IntArrayRef kernel_size, at::IntArrayRef stride = {1, 1},
                                       at::IntArrayRef padding = {0, 0}, at::IntArrayRef dilation = {1, 1},
                                       double offset_scale = 1);

/// The gradients of deform_aggregate() for the input, the offset and the mask. One that `output_mask` leaves out is
/// undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor> deform_aggregate_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& offset, const at::Tensor& mask,
    at::IntArrayRef kernel_size, at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
    double offset_scale, std::array<bool, 3> output_mask = {true, true, true});

}  // namespace foveal
