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

constexpr size_t kAlignment = 64;
/// From this size up, glibc always maps fresh pages, and so calloc() skips the memset.
constexpr size_t kMappedBytes = 32 << 20;

at::MemoryFormat memory_format(size_t rank, bool channels_last) {
  if (!channels_last) return at::MemoryFormat::Contiguous;
  if (rank == 4) return at::MemoryFormat::ChannelsLast;
  return rank == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::Contiguous;
}

at::ScalarType readable_type(const at::Tensor& tensor, at::ScalarType compute_type) {
  const bool is_narrow = tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16;
  return is_narrow && compute_type == at::kFloat ? tensor.scalar_type() : compute_type;
}

/// A result's size, or 0 if it belongs to another device, or to an allocator that the program has installed.
size_t bytes_on_host(c10::SymIntArrayRef sizes, const at::TensorOptions& options) {
  if (!options.device().is_cpu() || c10::GetCPUAllocator() != c10::GetDefaultCPUAllocator()) return 0;
  return at::detail::computeStorageNbytesContiguous(C10_AS_INTARRAYREF_SLOW(sizes), options.dtype().itemsize());
}

/// Makes a tensor of a block from the C library, which has kAlignment bytes to spare.
at::Tensor adopt(void* block, c10::SymIntArrayRef sizes, const at::TensorOptions& options, bool channels_last) {
  // The block's address is kept just before the data, because torch clones lazily only what is freed by its data
  // pointer.
  void* data = static_cast<char*>(block) + kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
  static_cast<void**>(data)[-1] = block;
  const auto release = [](void* own) {
    c10::profiledCPUMemoryReporter().Delete(own);
    std::free(static_cast<void**>(own)[-1]);
  };
  c10::DataPtr owner(data, data, release, options.device());
  const size_t bytes = bytes_on_host(sizes, options);
  c10::profiledCPUMemoryReporter().New(data, bytes);
  prefer_huge_pages(data, bytes);
  at::Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(owner),
                                                            c10::GetCPUAllocator(), /*resizable=*/true),
                                               c10::DispatchKeySet(c10::DispatchKey::CPU), options.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(C10_AS_INTARRAYREF_SLOW(sizes));
  tensor.unsafeGetTensorImpl()->empty_tensor_restride(memory_format(sizes.size(), channels_last));
  return tensor;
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
  const at::MemoryFormat format = memory_format(sizes.size(), channels_last);
  if (!options.device().is_cpu()) return at::empty_symint(sizes, options, format);
  // The caller is already a CPU kernel, so this skips the dispatcher.
  at::Tensor tensor = at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), options.dtype().toScalarType(),
                                            /*pin_memory=*/false, format);
  prefer_huge_pages(tensor.data_ptr(), tensor.nbytes());
  return tensor;
}

at::Tensor allocate_map_gradient(c10::SymIntArrayRef sizes, const at::Tensor& grad, bool channels_last) {
  // torch's aligned allocation asks glibc for more than it gives back, so the next call does not fit the freed block,
  // and clears memory that is in no cache. malloc()'s blocks do fit. But several of a size merge when they are freed,
  // and go back to the system, so only a gradient that outweighs the rest of the call gets one.
  constexpr size_t kLeastBytes = 1 << 20;
  const size_t bytes = bytes_on_host(sizes, grad.options());
  const bool outweighs = bytes >= kLeastBytes && bytes < kMappedBytes && bytes / 4 >= grad.nbytes();
  void* block = outweighs ? std::malloc(bytes + kAlignment) : nullptr;
  if (block == nullptr) return allocate(sizes, grad.options(), channels_last);
  return adopt(block, sizes, grad.options(), channels_last);
}

at::Tensor allocate_lazy_zeros(c10::SymIntArrayRef sizes, const at::TensorOptions& options) {
  const size_t bytes = bytes_on_host(sizes, options);
  void* block = bytes >= kMappedBytes ? std::calloc(bytes + kAlignment, 1) : nullptr;
  return block != nullptr ? adopt(block, sizes, options, /*channels_last=*/false) : at::Tensor();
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
