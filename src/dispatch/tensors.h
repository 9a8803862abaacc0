// From tensors to what kernels take, and back.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/view.h"

namespace foveal {

bool is_channels_last(const at::Tensor& tensor);

/// An uninitialised result. `channels_last` applies to ranks 4 and 5.
at::Tensor allocate(c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool channels_last = false);

/// False for a Meta tensor, whose shape is all that is asked for, and for an empty one.
bool needs_values(const at::Tensor& result);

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

/// The tensor must be floating, int32 or int64, and outlive the view. An undefined one gives a view without data.
View view_of(const at::Tensor& tensor);

}  // namespace foveal
