#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>
#include <tuple>

namespace foveal {

/// As aligned roi_align(), but bin (i, j) of channel c reads the input's channel (c * PH + i) * PW + j.
///
/// `input` is (N, C, H, W), and `rois` is (K, 5). Returns (K, C / (PH * PW), PH, PW), and in the same shape the int32
/// channel that each element was read from.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> ps_roi_align(const at::Tensor& input, const at::Tensor& rois,
                                                           double spatial_scale, int64_t pooled_height,
                                                           int64_t pooled_width, int64_t sampling_ratio);

/// The gradient of ps_roi_align() for its input, whose sizes are given.
FOVEAL_API at::Tensor ps_roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                            int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
                                            int64_t batch_size, int64_t channels, int64_t height, int64_t width,
                                            bool channels_last = false);

/// The gradient of ps_roi_align() for its boxes.
FOVEAL_API at::Tensor ps_roi_align_backward_rois(const at::Tensor& grad, const at::Tensor& input,
                                                 const at::Tensor& rois, double spatial_scale, int64_t pooled_height,
                                                 int64_t pooled_width, int64_t sampling_ratio);

/// As ps_roi_align(), but each box is rounded to whole pixels, and a bin is the mean of its pixels.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> ps_roi_pool(const at::Tensor& input, const at::Tensor& rois,
                                                          double spatial_scale, int64_t pooled_height,
                                                          int64_t pooled_width);

/// The gradient of ps_roi_pool() for its input, whose sizes are given.
FOVEAL_API at::Tensor ps_roi_pool_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                                           int64_t pooled_height, int64_t pooled_width, int64_t batch_size,
                                           int64_t channels, int64_t height, int64_t width, bool channels_last = false);

}  // namespace foveal
