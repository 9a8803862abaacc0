#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>
#include <vector>

namespace foveal {

/// roi_align() with aligned=false, where each of `rois`, (K, 5), is pooled from the FPN level that matches its size.
/// Returns (K, C, pooled_height, pooled_width).
///
/// `features` holds (N, C, H, W) maps from the finest to the coarsest, and `scales` the spatial_scale of each. A box
/// with a side of `canonical_scale` is read at the scale 2^-canonical_level, and one twice as large a level higher.
FOVEAL_API at::Tensor multi_scale_roi_align(at::TensorList features, const at::Tensor& rois,
                                            at::ArrayRef<double> scales, int64_t pooled_height, int64_t pooled_width,
                                            int64_t sampling_ratio, int64_t canonical_scale = 224,
                                            int64_t canonical_level = 4);

/// The gradients of multi_scale_roi_align() for the levels, whose sizes are given. A level that `output_mask` leaves
/// out gets a tensor with N = 0. `channels_last` gives each level's memory format.
FOVEAL_API std::vector<at::Tensor> multi_scale_roi_align_backward(
    const at::Tensor& grad, const at::Tensor& rois, at::ArrayRef<double> scales, int64_t pooled_height,
    int64_t pooled_width, int64_t batch_size, int64_t channels, at::IntArrayRef heights, at::IntArrayRef widths,
    int64_t sampling_ratio, int64_t canonical_scale, int64_t canonical_level, const std::vector<bool>& output_mask,
    const std::vector<bool>& channels_last);

/// The gradient of multi_scale_roi_align() for its boxes, with their levels held fixed.
FOVEAL_API at::Tensor multi_scale_roi_align_backward_rois(const at::Tensor& grad, at::TensorList features,
                                                          const at::Tensor& rois, at::ArrayRef<double> scales,
                                                          int64_t pooled_height, int64_t pooled_width,
                                                          int64_t sampling_ratio, int64_t canonical_scale = 224,
                                                          int64_t canonical_level = 4);

}  // namespace foveal
