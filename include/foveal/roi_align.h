#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>

namespace foveal {

/// Cuts each box into bins, and averages bilinear samples of the features in each bin.
///
/// `input` is (N, C, H, W). `rois` is (K, 5), as (batch index, x1, y1, x2, y2); times `spatial_scale`, the corners are
/// in the input's pixels. A bin takes `sampling_ratio` samples along each axis, or about one for each pixel if that is
/// 0 or less. `aligned` puts pixel centres at half-integers. Returns (K, C, pooled_height, pooled_width).
/// Differentiable to any order in `input` and `rois`.
FOVEAL_API at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio, bool aligned);

/// The gradient of roi_align() for its input, (batch_size, channels, height, width), given `grad` for its result.
FOVEAL_API at::Tensor roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                         int64_t pooled_height, int64_t pooled_width, int64_t batch_size,
                                         int64_t channels, int64_t height, int64_t width, int64_t sampling_ratio,
                                         bool aligned, bool channels_last = false);

/// The gradient of roi_align() for its boxes, (K, 5), with the number of samples held fixed. Column 0 is zero.
FOVEAL_API at::Tensor roi_align_backward_rois(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& rois,
                                              double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                                              int64_t sampling_ratio, bool aligned);

/// The same three for rotated boxes. `rois` is (K, 6), as (batch index, cx, cy, width, height, angle), with the angle
/// in degrees, anticlockwise. The sampling grid is rotated about the box's centre.
FOVEAL_API at::Tensor roi_align_rotated(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                        int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
                                        bool aligned);
FOVEAL_API at::Tensor roi_align_rotated_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                                 int64_t pooled_height, int64_t pooled_width, int64_t batch_size,
                                                 int64_t channels, int64_t height, int64_t width,
                                                 int64_t sampling_ratio, bool aligned, bool channels_last = false);
FOVEAL_API at::Tensor roi_align_rotated_backward_rois(const at::Tensor& grad, const at::Tensor& input,
                                                      const at::Tensor& rois, double spatial_scale,
                                                      int64_t pooled_height, int64_t pooled_width,
                                                      int64_t sampling_ratio, bool aligned);

/// The same three for volumes, (N, C, D, H, W). `rois` is (K, 7), as (batch index, x1, y1, z1, x2, y2, z2), where x
/// runs along W and z along D.
FOVEAL_API at::Tensor roi_align_3d(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                   int64_t pooled_depth, int64_t pooled_height, int64_t pooled_width,
                                   int64_t sampling_ratio, bool aligned);
FOVEAL_API at::Tensor roi_align_3d_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                            int64_t pooled_depth, int64_t pooled_height, int64_t pooled_width,
                                            int64_t batch_size, int64_t channels, int64_t depth, int64_t height,
                                            int64_t width, int64_t sampling_ratio, bool aligned,
                                            bool channels_last = false);
FOVEAL_API at::Tensor roi_align_3d_backward_rois(const at::Tensor& grad, const at::Tensor& input,
                                                 const at::Tensor& rois, double spatial_scale, int64_t pooled_depth,
                                                 int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
                                                 bool aligned);

}  // namespace foveal
