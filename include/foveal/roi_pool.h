#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <cstdint>
#include <tuple>

namespace foveal {

/// Rounds each box to whole pixels, cuts it into bins, and takes each bin's maximum. The arguments are as
/// roi_align()'s.
///
/// Returns the maxima, (K, C, pooled_height, pooled_width), and their argmax as y * W + x, or -1 in an empty bin. The
/// argmax is int32, or int64 if H * W does not fit.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> roi_pool(const at::Tensor& input, const at::Tensor& rois,
                                                       double spatial_scale, int64_t pooled_height,
                                                       int64_t pooled_width);

/// The maxima alone. Unless a derivative is needed, the argmax is neither computed nor allocated.
FOVEAL_API at::Tensor roi_pool_values(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                                      int64_t pooled_height, int64_t pooled_width);

/// The gradient of roi_pool() for its input: each element of `grad` is added at its `argmax`.
FOVEAL_API at::Tensor roi_pool_backward(const at::Tensor& grad, const at::Tensor& rois, const at::Tensor& argmax,
                                        double spatial_scale, int64_t pooled_height, int64_t pooled_width,
                                        int64_t batch_size, int64_t channels, int64_t height, int64_t width,
                                        bool channels_last = false);

/// The transpose of roi_pool_backward(): the input at `argmax`, and 0 where that is -1.
FOVEAL_API at::Tensor roi_pool_at(const at::Tensor& input, const at::Tensor& rois, const at::Tensor& argmax);

}  // namespace foveal
