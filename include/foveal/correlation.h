#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <tuple>

namespace foveal {

/// The dot products over channels of each pixel of `input1`, (N, C, H, W), with a window of `input2`.
///
/// `radius` is (ry, rx), or one number for both. The window has 2 * r + 1 displacements on each axis, `dilation` pixels
/// apart, with zero padding. It is centred on the pixel itself, or on its `coordinates`, (N, 2, H, W) as (x, y) in
/// pixels. With `coordinates`, `input2` is sampled bilinearly and may have another size, (N, C, H2, W2). Returns
/// (N, 2 * ry + 1, 2 * rx + 1, H, W). Differentiable to any order in all three.
FOVEAL_API at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2, at::IntArrayRef radius,
                                  const at::Tensor& coordinates = {}, int64_t dilation = 1);
FOVEAL_API at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                                  const at::Tensor& coordinates = {}, int64_t dilation = 1);

/// The gradients of correlation() for both inputs and the coordinates. One that `output_mask` leaves out is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor> correlation_backward(
    const at::Tensor& grad, const at::Tensor& input1, const at::Tensor& input2, at::IntArrayRef radius,
    const at::Tensor& coordinates = {}, int64_t dilation = 1, std::array<bool, 3> output_mask = {true, true, true});
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor> correlation_backward(
    const at::Tensor& grad, const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
    const at::Tensor& coordinates = {}, int64_t dilation = 1, std::array<bool, 3> output_mask = {true, true, true});

}  // namespace foveal
