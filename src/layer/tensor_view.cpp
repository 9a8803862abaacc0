#include "layer/tensor_view.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>

namespace foveal {
namespace {

Element element_of(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return Element::kFloat;
    case at::kDouble:
      return Element::kDouble;
    case at::kHalf:
      return Element::kHalf;
    case at::kBFloat16:
      return Element::kBFloat16;
    case at::kBool:
      return Element::kBool;
    case at::kChar:
      return Element::kInt8;
    case at::kShort:
      return Element::kInt16;
    case at::kInt:
      return Element::kInt32;
    case at::kLong:
      return Element::kInt64;
    case at::kByte:
      return Element::kUInt8;
    case at::kUInt16:
      return Element::kUInt16;
    case at::kUInt32:
      return Element::kUInt32;
    default:
      TORCH_INTERNAL_ASSERT(type == at::kUInt64, "kernels take no ", type);
      return Element::kUInt64;
  }
}

}  // namespace

View view_of(const at::Tensor& tensor) {
  View view;
  if (!tensor.defined()) return view;
  TORCH_INTERNAL_ASSERT(tensor.dim() <= View::kMaxRank);
  // A mutable data pointer would materialise a copy-on-write tensor. Kernels write only to newly allocated outputs.
  view.data = const_cast<void*>(tensor.const_data_ptr());
  view.element = element_of(tensor.scalar_type());
  view.rank = int(tensor.dim());
  std::ranges::copy(tensor.sizes(), view.size);
  std::ranges::copy(tensor.strides(), view.stride);
  return view;
}

at::Tensor tensor_of(const View& view, Device device) {
  at::ScalarType type = at::ScalarType::Undefined;
  dispatch_element_type(view.element, [&]<typename T>(T) { type = c10::CppTypeToScalarType<T>::value; });
  const auto rank = size_t(view.rank);
  return at::for_blob(view.data, {view.size, rank})
      .strides(at::IntArrayRef(view.stride, rank))
      .options(at::device(torch_device(device)).dtype(type))
      .target_device(torch_device(device))
      .make_tensor();
}

}  // namespace foveal
