#include "layer/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>

#include <cstdlib>

#include "core/huge_pages.h"
#include "layer/torch_versions.h"

namespace foveal {
namespace {

at::MemoryFormat channels_last_format(size_t rank) {
  if (rank == 4) return at::MemoryFormat::ChannelsLast;
  return rank == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::Contiguous;
}

at::ScalarType readable_type(const at::Tensor& tensor, at::ScalarType compute_type) {
  const bool is_narrow = tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16;
  return is_narrow && compute_type == at::kFloat ? tensor.scalar_type() : compute_type;
}

}  // namespace

bool is_channels_last(const at::Tensor& tensor) {
  if (tensor.suggest_memory_format() != at::MemoryFormat::Contiguous) return true;
  // suggest_memory_format() also depends on irrelevant strides, such as the batch stride of a decoded image.
  if (tensor.dim() != 4 && tensor.dim() != 5) return false;
  const c10::SymIntArrayRef sizes = tensor.sym_sizes(), strides = tensor.sym_strides();
  if (!is_known_to_hold(strides[1].sym_eq(1)) || !is_known_to_hold(sizes[1].sym_gt(1))) return false;
  for (int64_t axis = 2; axis < tensor.dim(); ++axis) {
    if (is_known_to_hold(sizes[axis].sym_gt(1).sym_and(strides[axis].sym_ge(sizes[1])))) return true;
  }
  return false;
}

at::Tensor allocate(c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool channels_last) {
  const at::MemoryFormat format = channels_last ? channels_last_format(sizes.size()) : at::MemoryFormat::Contiguous;
  if (!options.device().is_cpu()) return at::empty_symint(sizes, options, format);
  // The caller is already a CPU kernel, so this skips the dispatcher.
  at::Tensor tensor = at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), options.dtype().toScalarType(),
                                            /*pin_memory=*/false, format);
  prefer_huge_pages(tensor.data_ptr(), tensor.nbytes());
  return tensor;
}

at::Tensor allocate_lazy_zeros(c10::SymIntArrayRef sizes, const at::TensorOptions& options) {
  // From this size up, calloc() always maps fresh zero pages and skips the memset.
  constexpr size_t kLeastBytes = 32 << 20, kAlignment = 64;
  if (!options.device().is_cpu()) return {};
  const at::IntArrayRef numbers = C10_AS_INTARRAYREF_SLOW(sizes);
  const size_t bytes = at::detail::computeStorageNbytesContiguous(numbers, options.dtype().itemsize());
  void* block = bytes >= kLeastBytes ? std::calloc(bytes + kAlignment, 1) : nullptr;
  if (block == nullptr) return {};
  void* data = static_cast<char*>(block) + -reinterpret_cast<uintptr_t>(block) % kAlignment;
  prefer_huge_pages(data, bytes);
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(data, block, std::free, options.device()),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), options.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(numbers);
  return tensor;
}

bool needs_values(const at::Tensor& result) {
  return result.defined() && !result.is_meta() && result.numel() > 0;
}

bool is_wrapper(const at::Tensor& tensor) {
  return tensor.key_set().has_any(at::kTensorSubclassLike);
}

at::ScalarType compute_type(const at::Tensor& features) {
  return features.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

at::Tensor converted(const at::Tensor& tensor, at::ScalarType type) {
  if (!tensor.defined() || tensor.scalar_type() == type) return tensor;
  at::Tensor distinct = tensor;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) distinct = distinct.narrow(axis, 0, 1);
  }
  return distinct.to(type).expand(tensor.sizes());
}

at::Tensor readable(const at::Tensor& tensor, at::ScalarType compute_type) {
  return converted(tensor, readable_type(tensor, compute_type));
}

at::Tensor allocate_gradient(const at::Tensor& tensor, const at::Tensor& features) {
  return allocate(tensor.sym_sizes(), features.options().dtype(readable_type(tensor, compute_type(features))));
}

at::Tensor cast_gradient_to(const at::Tensor& tensor, const at::Tensor& gradient) {
  const bool differs = gradient.defined() && tensor.is_floating_point() && gradient.dtype() != tensor.dtype();
  return differs ? gradient.to(tensor.scalar_type()) : gradient;
}

void fill_with_zeros(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) tensor.zero_();
  }
}

at::Tensor widened(const at::Tensor& tensor) {
  if (!tensor.defined() || !at::isReducedFloatingType(tensor.scalar_type())) return tensor;
  // converted() narrows expanded dimensions, which under autograd would send the whole gradient to index 0.
  const bool is_plain = !tensor.requires_grad() && !tensor._fw_grad(0).defined() && !at::isTensorSubclassLike(tensor);
  return is_plain ? converted(tensor, at::kFloat) : tensor.to(at::kFloat);
}

at::Tensor packed(const std::optional<at::Tensor>& tensor, at::ScalarType type) {
  if (!tensor || !tensor->defined()) return {};
  return converted(*tensor, type).contiguous();
}

bool is_expanded(const at::Tensor& tensor) {
  for (int64_t axis = 0; tensor.defined() && axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) return true;
  }
  return false;
}

void for_each_part(at::TensorList tensors, int64_t axes, int64_t bytes, c10::function_ref<void(at::TensorList)> visit) {
  const int64_t most = tensors[0].is_cpu() ? int64_t{services.available_threads()} << 22 : 1 << 28;
  int64_t axis = 0;
  while (axis < axes && tensors[0].size(axis) == 1) ++axis;
  if (bytes <= most || axis == axes) return visit(tensors);
  const int64_t extent = tensors[0].size(axis);
  for (const auto& [start, length] : {std::pair{int64_t{0}, extent / 2}, {extent / 2, extent - extent / 2}}) {
    c10::SmallVector<at::Tensor, 8> half;
    for (const at::Tensor& tensor : tensors)
      half.push_back(tensor.defined() ? tensor.narrow(axis, start, length) : tensor);
    for_each_part(half, axes, bytes / extent * length, visit);
  }
}

}  // namespace foveal
