#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <tuple>

namespace foveal {

/// A convolution whose taps move by `offset`, are read bilinearly, and are weighed by `mask`.
///
/// `input` is (N, C, H, W), and `weight` is (O, C / groups, KH, KW). `offset` is (N, offset_groups * KH * KW * 2, H',
/// W'), as (dy, dx) in pixels; `mask` has half as many channels, and is ignored unless `use_mask`. `bias` is (O), or
/// undefined. Returns (N, O, H', W'). Differentiable to any order in all five.
FOVEAL_API at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                                    const at::Tensor& mask, const at::Tensor& bias, int64_t stride_h, int64_t stride_w,
                                    int64_t pad_h, int64_t pad_w, int64_t dilation_h, int64_t dilation_w,
                                    int64_t groups, int64_t offset_groups, bool use_mask);

/// The same with a stride of 1, and a padding that is "same" or "valid". The mask is used if it is defined.
FOVEAL_API at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                                    const at::Tensor& mask, const at::Tensor& bias, std::string_view padding,
                                    int64_t dilation_h = 1, int64_t dilation_w = 1, int64_t groups = 1,
                                    int64_t offset_groups = 1);

/// The gradients of deform_conv2d() for the input, the weight, the offset, the mask and the bias. One that
/// `output_mask` leaves out is undefined, and costs nothing.
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> deform_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
    const at::Tensor& mask, int64_t stride_h, int64_t stride_w, int64_t pad_h, int64_t pad_w, int64_t dilation_h,
    int64_t dilation_w, int64_t groups, int64_t offset_groups, bool use_mask,
    std::array<bool, 5> output_mask = {true, true, true, true, true});

}  // namespace foveal
