#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <tuple>

namespace foveal {

/// The dot products over channels of each pixel of `input1`, (N, C, H, W), with a window of `input2`.
///
/// The window has 2 * radius + 1 steps on each axis, `dilation` pixels apart, and is zero beyond the map. It lies
/// around the pixel's own place, or around its `coordinates`, (N, 2, H, W) as (x, y) in pixels. With those it is read
/// bilinearly, and `input2` may have another size. Returns (N, steps along y, steps along x, H, W). Differentiable to
/// any order in all three.
FOVEAL_API at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                                  const at::Tensor& coordinates = {}, int64_t dilation = 1);

/// The gradients of correlation() for both inputs and the coordinates. One that `output_mask` leaves out is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor> correlation_backward(
    const at::Tensor& grad, const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
    const at::Tensor& coordinates = {}, int64_t dilation = 1, std::array<bool, 3> output_mask = {true, true, true});

}  // namespace foveal
