#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <tuple>

namespace foveal {

/// deform_conv2d() with a third axis.
///
/// `input` is (N, C, D, H, W), and `weight` is (O, C / groups, KD, KH, KW). `offset` is (N, offset_groups * KD * KH *
/// KW * 3, D', H', W'), as (dz, dy, dx) in pixels; `mask` has a third as many channels. `mask` and `bias` may be
/// undefined. The three lists are (depth, height, width). Returns (N, O, D', H', W'). Differentiable to any order in
/// all five.
FOVEAL_API at::Tensor deform_conv3d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                                    const at::Tensor& mask = {}, const at::Tensor& bias = {},
                                    at::IntArrayRef stride = {1, 1, 1}, at::IntArrayRef padding = {0, 0, 0},
                                    at::IntArrayRef dilation = {1, 1, 1}, int64_t groups = 1,
                                    int64_t offset_groups = 1);

/// The same with a stride of 1, and a padding that is "same" or "valid".
FOVEAL_API at::Tensor deform_conv3d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                                    const at::Tensor& mask, const at::Tensor& bias, std::string_view padding,
                                    at::IntArrayRef dilation = {1, 1, 1}, int64_t groups = 1,
                                    int64_t offset_groups = 1);

/// The gradients of deform_conv3d() for the input, the weight, the offset, the mask and the bias. One that
/// `output_mask` leaves out is undefined, and costs nothing.
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> deform_conv3d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
    const at::Tensor& mask, at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups,
    int64_t offset_groups, std::array<bool, 5> output_mask = {true, true, true, true, true});

}  // namespace foveal
