// From tensors and devices to the plain structs that kernels take, and back.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/view.h"

namespace foveal {

/// The tensor must be floating, integer or bool, and outlive the view. An undefined one gives a view without data.
View view_of(const at::Tensor& tensor);

/// A non-owning tensor that aliases the view, for back ends that call ATen operators.
at::Tensor tensor_of(const View& view, Device device);

/// The device must be the CPU or a GPU.
inline Device kernel_device(c10::Device device) {
  return device.is_cpu() ? Device::kCpu : Device(device.index());
}

inline c10::Device torch_device(Device device) {
  return device == Device::kCpu ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, c10::DeviceIndex(device));
}

}  // namespace foveal
