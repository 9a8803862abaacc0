// Allocates outputs, and converts arguments to the dtypes and layouts that kernels take.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <optional>

#include "core/backend.h"
#include "layer/tensor_view.h"

namespace foveal {

/// Whether the channel dimension is innermost in memory.
bool is_channels_last(const at::Tensor& tensor);

/// Whether an operator's result is channels-last: if its features are, unless its argument `contiguous` is set.
inline bool keeps_channels_last(const at::Tensor& features, bool contiguous) {
  return !contiguous && is_channels_last(features);
}

/// An uninitialised result. `channels_last` applies to ranks 4 and 5.
at::Tensor allocate(c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool channels_last = false);

/// The same for the gradient of a map, in the type of `grad`. If `grad` is small, clearing this is most of the work.
at::Tensor allocate_map_gradient(c10::SymIntArrayRef sizes, const at::Tensor& grad, bool channels_last);

/// Allocates lazily zeroed pages, for a large CPU output that is written sparsely. Returns an undefined tensor for
/// smaller sizes and other devices, where a memset is as fast.
at::Tensor allocate_lazy_zeros(c10::SymIntArrayRef sizes, const at::TensorOptions& options);

/// Whether a kernel must run to fill `result`. False for undefined, Meta and empty tensors.
bool needs_values(const at::Tensor& result);

/// True for subclass-like tensors, such as the compiler's fake and functional tensors and torch.func's wrappers.
bool is_wrapper(const at::Tensor& tensor);

/// Whether the CUDA kernels serve this tensor. In the simulator they serve CPU tensors.
inline bool is_on_gpu(const at::Tensor& tensor) {
  return tensor.is_cuda() || (tensor.is_cpu() && backend_for(Device::kCpu) == Backend::kCuda);
}

/// Whether the indices in `tensor` can be validated before the launch. CUDA kernels use device-side asserts instead.
inline bool is_checked_on_host(const at::Tensor& tensor) {
  return tensor.is_cpu() && !is_on_gpu(tensor);
}

/// The type in which kernels compute for these features: float64 for float64, and otherwise float32.
at::ScalarType compute_type(const at::Tensor& features);

/// Whether the host can read the tensor's values as they lie, in the compute type of `features`.
inline bool is_plain_on_host(const at::Tensor& tensor, const at::Tensor& features) {
  return tensor.defined() && is_checked_on_host(tensor) && !is_wrapper(tensor) &&
         tensor.scalar_type() == compute_type(features);
}

/// Casts to `type`, with no copy if the dtype matches. Expanded (stride 0) dimensions stay expanded.
at::Tensor converted(const at::Tensor& tensor, at::ScalarType type);

/// As converted(), but leaves 16-bit floats alone if the kernel can upcast them to float32 on load.
at::Tensor readable(const at::Tensor& tensor, at::ScalarType compute_type);

/// The first allocates a contiguous gradient for `tensor`, in readable()'s dtype. The second casts it to `tensor`'s.
at::Tensor allocate_gradient(const at::Tensor& tensor, const at::Tensor& features);
at::Tensor cast_gradient_to(const at::Tensor& tensor, const at::Tensor& gradient);

/// Skips undefined tensors.
void fill_with_zeros(at::TensorList tensors);

/// Upcasts float16 and bfloat16 to float32. Other dtypes are unchanged.
at::Tensor widened(const at::Tensor& tensor);

/// As converted(), and contiguous. An absent tensor comes back undefined.
at::Tensor packed(const std::optional<at::Tensor>& tensor, at::ScalarType type);

/// Whether some of its elements are one and the same in memory.
bool is_expanded(const at::Tensor& tensor);

/// Bounds the memory of a call that has to copy `bytes` of its arguments. The tensors share their first `axes` axes,
/// along which the call is independent. This halves them there, until a part's copies are small or it is one entry.
void for_each_part(at::TensorList tensors, int64_t axes, int64_t bytes, c10::function_ref<void(at::TensorList)> visit);

}  // namespace foveal
