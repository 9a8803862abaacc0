// The checks, allocation and launch that the 2D and 3D deformable convolutions share.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "layer/window.h"

namespace foveal {

/// For the input, the weight, the offset, the mask and the bias.
using ConvolutionGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

struct Convolution {
  at::Tensor forward(const at::Tensor& bias, bool contiguous) const;
  ConvolutionGradients backward(const at::Tensor& grad, const c10::List<bool>& output_mask,
                                std::optional<bool> channels_last) const;

  Checks checks;
  at::Tensor input, weight, offset, mask;
  c10::SmallVector<WindowOptions, 3> axes;  // x last
  c10::SymInt groups, offset_groups;
  bool use_mask;
  std::optional<at::Tensor> directions;
};

/// Whether a named padding is "same", and not "valid".
bool is_same_padding(const Checks& checks, std::string_view padding);

/// The autocast rule. The input may be 16-bit while the parameters are not, and the result has the input's type. A GPU
/// then casts the parameters down, and a CPU widens the input.
std::optional<at::ScalarType> match_mixed_types(std::span<c10::IValue> arguments, c10::DeviceType device);

}  // namespace foveal
