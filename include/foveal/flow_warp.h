#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <tuple>

namespace foveal {

/// Samples `input`, (N, C, [D,] H, W), at each pixel's position plus its flow. `flow` is (N, 2, H, W) or
/// (N, 3, D, H, W), in pixels and with x first. The result has the flow's spatial size. The other arguments are
/// warp()'s. Differentiable to any order in `input` and `flow`.
FOVEAL_API at::Tensor flow_warp(const at::Tensor& input, const at::Tensor& flow, int64_t interpolation_mode = 0,
                                int64_t padding_mode = 0, at::ArrayRef<double> fill = {});

/// The gradients of flow_warp() for `input` and `flow`. One that `output_mask` leaves out is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> flow_warp_backward(const at::Tensor& grad, const at::Tensor& input,
                                                                 const at::Tensor& flow, int64_t interpolation_mode = 0,
                                                                 int64_t padding_mode = 0,
                                                                 at::ArrayRef<double> fill = {},
                                                                 std::array<bool, 2> output_mask = {true, true});

}  // namespace foveal
