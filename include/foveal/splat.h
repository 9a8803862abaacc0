#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <tuple>

namespace foveal {

/// Forward warping: scatter-adds each pixel of `input`, (N, C, [D,] H, W), at its position plus its `flow`,
/// (N, 2, H, W) or (N, 3, D, H, W). This is the transpose of bilinear flow_warp(). With a `weight`, (N, 1, [D,] H, W),
/// the result is a weighted mean: splat(input * weight) / (splat(weight) + 1e-7). Differentiable to any order in all
/// three.
FOVEAL_API at::Tensor splat(const at::Tensor& input, const at::Tensor& flow, const at::Tensor& weight = {});

/// The gradients of splat() without a weight, for `input` and `flow`. One that `output_mask` leaves out is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> splat_backward(const at::Tensor& grad, const at::Tensor& input,
                                                             const at::Tensor& flow,
                                                             std::array<bool, 2> output_mask = {true, true});

}  // namespace foveal
