#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <array>
#include <tuple>

namespace foveal {

/// Multi-scale deformable attention: for each query and head, a weighted sum of bilinear samples of all levels.
///
/// `value` is (N, pixels, heads, depth), with the levels' pixels one after the other. `spatial_shapes` is (levels, 2),
/// as (H, W), and `level_start_index` is (levels). `sampling_locations` is (N, queries, heads, levels, points, 2), as
/// (x, y) in [0, 1]; `attention_weights` lacks its last axis. Returns (N, queries, heads * depth).
///
/// With `points_per_level`, the locations are (N, queries, heads, all points, 2), with the levels concatenated. If
/// `discrete`, a location picks the pixel trunc(location * size + 0.5), clamped to its level, and its gradient is zero.
FOVEAL_API at::Tensor deform_attn(const at::Tensor& value, const at::Tensor& spatial_shapes,
                                  const at::Tensor& level_start_index, const at::Tensor& sampling_locations,
                                  const at::Tensor& attention_weights,
                                  at::OptionalIntArrayRef points_per_level = std::nullopt, bool discrete = false);

/// The gradients of deform_attn() for the value, the locations and the weights. One that `output_mask` leaves out is
/// undefined.
FOVEAL_API std::tuple<at::Tensor, at::Tensor, at::Tensor> deform_attn_backward(
    const at::Tensor& grad, const at::Tensor& value, const at::Tensor& spatial_shapes,
    const at::Tensor& level_start_index, const at::Tensor& sampling_locations, const at::Tensor& attention_weights,
    std::array<bool, 3> output_mask = {true, true, true}, at::OptionalIntArrayRef points_per_level = std::nullopt,
    bool discrete = false);

}  // namespace foveal
