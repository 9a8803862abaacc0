#pragma once

#include <ATen/core/Tensor.h>
#include <foveal/export.h>

#include <tuple>

namespace foveal {

/// Labels the connected regions of nonzero pixels in `masks`, (N, H, W) or (N, D, H, W).
///
/// Returns the labels, and the area of each pixel's region. Both are int32, of that shape, and 0 on the background.
/// Labels count from 1 in each image, in the order of their first pixels. With `diagonal`, corners connect too.
/// With `by_value`, neighbours connect only where their values are equal.
FOVEAL_API std::tuple<at::Tensor, at::Tensor> connected_components(const at::Tensor& masks, bool diagonal = true,
                                                                   bool by_value = false);

/// OpenCV and scikit-image take a number of neighbours here, which must not pass for `true`.
template <typename Number>
void connected_components(const at::Tensor& masks, Number diagonal, bool by_value = false) = delete;

}  // namespace foveal
