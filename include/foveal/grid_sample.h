#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <cstdint>
#include <tuple>

namespace foveal {

/// Reads an image (N, C, H, W) or a volume (N, C, D, H, W) at the points of `grid`, (N, H', W', 2) or
/// (N, D', H', W', 3). A point is (x, y[, z]), and the map spans -1 to 1. The arguments are at::grid_sampler()'s:
/// `interpolation_mode` is 0 (bilinear), 1 (nearest), 2 (bicubic), or foveal's own 3 (label) or 4 (spline).
/// `padding_mode` is 0 (zeros), 1 (border), 2 (reflection), or foveal's own 3 (circular) or 4 (mirror). Returns
/// (N, C, [D',] H', W'). Differentiable to any order in `input` and `grid`.
///
/// One image may serve any number of grids. `input` may be uint8, int16 or uint16, and in the nearest and label modes
/// of any integer type or bool.
FOVEAL_API at::Tensor grid_sample(const at::Tensor& input, const at::Tensor& grid, int64_t interpolation_mode,
                                  int64_t padding_mode, bool align_corners);

/// The gradients of grid_sample() for `input` and `grid`. One that `output_mask` leaves out is undefined, and costs
/// nothing. The elements of `input` are read only for the grid's gradient.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> grid_sample_backward(const at::Tensor& grad, const at::Tensor& input,
                                                                   const at::Tensor& grid, int64_t interpolation_mode,
                                                                   int64_t padding_mode, bool align_corners,
                                                                   std::array<bool, 2> output_mask = {true, true});

}  // namespace foveal
