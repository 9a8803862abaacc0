#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <tuple>

namespace foveal {

/// Warps an image (N, C, H, W) or a volume (N, C, D, H, W) to `size`, which is (H', W') or (D', H', W').
///
/// `matrix` takes output pixels to input pixels, with x first and whole numbers at pixel centres. It is (N, 2, 3), or
/// (N, 3, 3) for a perspective, or (N, 3, 4) or an affine (N, 4, 4) for a volume; without N it serves all images. The
/// two modes are grid_sample()'s. `fill` replaces the zeros of the padding: no number, one, or one for each channel.
/// `input` may have the types that grid_sample() takes. With `antialias`, a bilinear or bicubic pixel is the mean of
/// samples that are spread over its square, at most one input pixel apart.
/// Differentiable to any order in `input` and `matrix`.
FOVEAL_API at::Tensor warp(const at::Tensor& input, const at::Tensor& matrix, at::IntArrayRef size,
                           int64_t interpolation_mode = 0, int64_t padding_mode = 0, at::ArrayRef<double> fill = {},
                           bool antialias = false);

/// The gradients of warp() for `input` and `matrix`. One that `output_mask` leaves out is undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> warp_backward(const at::Tensor& grad, const at::Tensor& input,
                                                            const at::Tensor& matrix, int64_t interpolation_mode = 0,
                                                            int64_t padding_mode = 0, at::ArrayRef<double> fill = {},
                                                            std::array<bool, 2> output_mask = {true, true},
                                                            bool antialias = false);

}  // namespace foveal
