// Results, and arguments in the types and layouts that kernels take.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "core/backend.h"
#include "core/dispatch/tensor_view.h"

namespace foveal {

/// Whether the channels of each pixel lie together.
bool is_channels_last(const at::Tensor& tensor);

/// Whether an operator's result is channels-last: if its features are, unless its argument `contiguous` is set.
inline bool keeps_channels_last(const at::Tensor& features, bool contiguous) {
  return !contiguous && is_channels_last(features);
}

/// An uninitialised result. `channels_last` applies to ranks 4 and 5.
at::Tensor allocate(c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool channels_last = false);

/// Zeros that cost nothing until they are written, for a large CPU result of which little will be. Undefined for any
/// other size or device, where clearing is as quick.
at::Tensor allocate_untouched(c10::SymIntArrayRef sizes, const at::TensorOptions& options);

/// False for a Meta tensor, whose shape is all that is asked for, and for an empty one.
bool needs_values(const at::Tensor& result);

/// Whether an operator can check the indices in a tensor before it launches. A GPU's kernels assert them instead.
inline bool is_checked_on_host(const at::Tensor& tensor) {
  return tensor.is_cpu() && backend_for(Device::kCpu) != Backend::kCuda;
}

/// The type in which kernels compute for these features: float64 for float64, and otherwise float32.
at::ScalarType compute_type(const at::Tensor& features);

/// The tensor in that type, and itself if it has it. An expanded axis stays expanded.
at::Tensor converted(const at::Tensor& tensor, at::ScalarType type);

/// As converted(), for kernels that widen 16-bit floats to float32 as they read.
at::Tensor readable(const at::Tensor& tensor, at::ScalarType compute_type);

/// A contiguous gradient for `tensor` in the type of readable(), and the same once it has its final type.
at::Tensor allocate_gradient(const at::Tensor& tensor, const at::Tensor& features);
at::Tensor as_gradient_of(const at::Tensor& tensor, const at::Tensor& gradient);

/// Passes over those that are undefined.
void fill_with_zeros(at::TensorList tensors);

/// A 16-bit float tensor as float32, and any other as it is.
at::Tensor widened(const at::Tensor& tensor);

/// As converted(), and contiguous. An absent tensor comes back undefined.
at::Tensor packed(const std::optional<at::Tensor>& tensor, at::ScalarType type);

}  // namespace foveal
