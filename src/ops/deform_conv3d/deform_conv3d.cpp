#include <foveal/deform_conv3d.h>

#include "engines/convolution/convolution.h"
#include "engines/convolution/rules.h"
#include "layer/operator.h"

namespace foveal {
namespace ops::deform_conv3d {

using at::Tensor;
using c10::SymInt;
using Sizes = c10::SymIntArrayRef;
using MaybeTensor = std::optional<Tensor>;

c10::SmallVector<WindowOptions, 3> axes_of(const Checks& checks, Sizes stride, Sizes padding, Sizes dilation,
                                           bool same_padding) {
  for (const auto& [name, list] : {std::pair{"stride", stride}, {"padding", padding}, {"dilation", dilation}}) {
    checks.that(list.size() == 3, name, " must hold three numbers, but is ", list);
  }
  c10::SmallVector<WindowOptions, 3> axes;
  for (int axis = 0; axis < 3; ++axis) axes.push_back({stride[axis], padding[axis], dilation[axis], same_padding});
  return axes;
}

/// `input` is (N, C, D, H, W), `weight` is (O, C / groups, KD, KH, KW), and `bias` is (O).
/// With K = offset_groups * KD * KH * KW, `offset` is (N, 3 * K, D', H', W') and `mask` is (N, K, D', H', W').
/// Returns (N, O, D', H', W').
Tensor forward(const Tensor& input, const Tensor& weight, const Tensor& offset, const MaybeTensor& mask,
               const MaybeTensor& bias, Sizes stride, Sizes padding, Sizes dilation, SymInt groups,
               SymInt offset_groups, bool use_mask, bool same_padding, const MaybeTensor& directions, bool contiguous) {
  const Checks checks("deform_conv3d");
  const auto axes = axes_of(checks, stride, padding, dilation, same_padding);
  return Convolution{checks, input,  weight,        offset,   mask.value_or(Tensor()),
                     axes,   groups, offset_groups, use_mask, directions}
      .forward(bias.value_or(Tensor()), contiguous);
}

ConvolutionGradients backward(const Tensor& grad, const Tensor& input, const Tensor& weight, const Tensor& offset,
                              const MaybeTensor& mask, Sizes stride, Sizes padding, Sizes dilation, SymInt groups,
                              SymInt offset_groups, bool use_mask, const c10::List<bool>& output_mask,
                              bool same_padding, std::optional<bool> channels_last, const MaybeTensor& directions) {
  const Checks checks("deform_conv3d_backward");
  const auto axes = axes_of(checks, stride, padding, dilation, same_padding);
  return Convolution{checks, input,  weight,        offset,   mask.value_or(Tensor()),
                     axes,   groups, offset_groups, use_mask, directions}
      .backward(grad, output_mask, channels_last);
}

auto rules_for(const std::vector<Name>& results) {
  return deform_conv_rules("foveal::deform_conv3d", "foveal::deform_conv3d_backward", results);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<forward>(library,
                  {.schema = "deform_conv3d(Tensor input, Tensor weight, Tensor offset, Tensor? mask, Tensor? bias, "
                             "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups, "
                             "SymInt offset_groups, bool use_mask, bool same_padding=False, Tensor? directions=None, "
                             "bool contiguous=False) -> Tensor",
                   .rules = rules_for({kOutput}),
                   .autocast = match_mixed_types});
  define<backward>(library,
                   {"deform_conv3d_backward(Tensor grad, Tensor input, Tensor weight, Tensor offset, Tensor? mask, "
                    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups, SymInt offset_groups, "
                    "bool use_mask, bool[] output_mask, bool same_padding=False, bool? channels_last=None, "
                    "Tensor? directions=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
                    rules_for({"input", "weight", "offset", "mask", "bias"})});
}

}  // namespace ops::deform_conv3d

at::Tensor deform_conv3d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, at::IntArrayRef stride,
                         at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups, int64_t offset_groups) {
  return invoke_for_tensor("foveal::deform_conv3d", input, weight, offset, mask, bias, stride, padding, dilation,
                           groups, offset_groups, mask.defined());
}

at::Tensor deform_conv3d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, std::string_view padding,
                         at::IntArrayRef dilation, int64_t groups, int64_t offset_groups) {
  const std::vector<int64_t> stride(3, 1), none(3, 0);
  return invoke_for_tensor("foveal::deform_conv3d", input, weight, offset, mask, bias, stride, none, dilation, groups,
                           offset_groups, mask.defined(), is_same_padding(Checks("deform_conv3d"), padding));
}

ConvolutionGradients deform_conv3d_backward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
                                            const at::Tensor& offset, const at::Tensor& mask, at::IntArrayRef stride,
                                            at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups,
                                            int64_t offset_groups, std::array<bool, 5> output_mask) {
  return invoke_for_tensors<5>("foveal::deform_conv3d_backward", grad, input, weight, offset, mask, stride, padding,
                               dilation, groups, offset_groups, mask.defined(), output_mask);
}

}  // namespace foveal
