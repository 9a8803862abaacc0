#include <foveal/deform_conv2d.h>

#include "engines/convolution/convolution.h"
#include "engines/convolution/rules.h"
#include "layer/accelerate/redirection.h"
#include "layer/autograd/autograd.h"
#include "layer/finite.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace ops::deform_conv2d {

using at::Tensor;
using c10::SymInt;
using MaybeTensor = std::optional<Tensor>;

/// `input` is (N, C, H, W), `weight` is (O, C / groups, KH, KW), and `bias` is (O). With K = offset_groups * KH * KW,
/// `offset` is (N, 2 * K, H', W') and `mask` is (N, K, H', W'). Returns (N, O, H', W').
Tensor forward(const Tensor& input, const Tensor& weight, const Tensor& offset, const MaybeTensor& mask,
               const MaybeTensor& bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h,
               SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask, const MaybeTensor& directions,
               bool contiguous, bool same_padding) {
  const WindowOptions y{stride_h, pad_h, dilation_h, same_padding}, x{stride_w, pad_w, dilation_w, same_padding};
  return Convolution{Checks("deform_conv2d"), input,    weight,    offset, mask.value_or(Tensor()), {y, x}, groups,
                     offset_groups,           use_mask, directions}
      .forward(bias.value_or(Tensor()), contiguous);
}

ConvolutionGradients backward(const Tensor& grad, const Tensor& input, const Tensor& weight, const Tensor& offset,
                              const MaybeTensor& mask, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w,
                              SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask,
                              const c10::List<bool>& output_mask, std::optional<bool> channels_last,
                              const MaybeTensor& directions, bool same_padding) {
  const WindowOptions y{stride_h, pad_h, dilation_h, same_padding}, x{stride_w, pad_w, dilation_w, same_padding};
  return Convolution{Checks("deform_conv2d_backward"),
                     input,
                     weight,
                     offset,
                     mask.value_or(Tensor()),
                     {y, x},
                     groups,
                     offset_groups,
                     use_mask,
                     directions}
      .backward(grad, output_mask, channels_last);
}

auto rules_for(const std::vector<Name>& results) {
  return deform_conv_rules("foveal::deform_conv2d", "foveal::deform_conv2d_backward", results);
}

/// foveal reads the weights once for each image, and torchvision once for all. That decides inference on a few pixels.
bool has_many_tiny_maps(Redirect::Arguments arguments, bool /*is_above_autograd*/) {
  const Tensor &weight = arguments[1].toTensor(), &offset = arguments[2].toTensor();
  const auto is_plain = [&](const c10::IValue& argument) {
    return is_plain_on_host(argument.toTensor(), arguments[0].toTensor()) && argument.toTensor().dim() == 4;
  };
  return std::ranges::all_of(arguments.slice(0, 3), is_plain) && offset.size(2) * offset.size(3) <= 12 &&
         offset.size(0) >= 4 && weight.numel() >= 1 << 21 && !needs_gradient(arguments) && !has_tangent(arguments) &&
         is_within(offset, 1024);  // torchvision is unsafe with wilder offsets
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  offer({.original = "torchvision::deform_conv2d",
         .replacement = "foveal::deform_conv2d",
         .fixed = {{"contiguous", true}},
         .is_too_small = has_many_tiny_maps});
  define<forward>(library,
                  {.schema = "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor? mask, Tensor? bias, "
                             "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
                             "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask, "
                             "Tensor? directions=None, bool contiguous=False, bool same_padding=False) -> Tensor",
                   .rules = rules_for({kOutput}),
                   .autocast = match_mixed_types});
  define<backward>(library,
                   {"deform_conv2d_backward(Tensor grad, Tensor input, Tensor weight, Tensor offset, Tensor? mask, "
                    "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
                    "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask, bool[] output_mask, "
                    "bool? channels_last=None, Tensor? directions=None, bool same_padding=False) -> "
                    "(Tensor, Tensor, Tensor, Tensor, Tensor)",
                    rules_for({"input", "weight", "offset", "mask", "bias"})});
}

}  // namespace ops::deform_conv2d

at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, int64_t stride_h, int64_t stride_w,
                         int64_t pad_h, int64_t pad_w, int64_t dilation_h, int64_t dilation_w, int64_t groups,
                         int64_t offset_groups, bool use_mask) {
  return invoke_for_tensor("foveal::deform_conv2d", input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w,
                           dilation_h, dilation_w, groups, offset_groups, use_mask);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> deform_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
    const at::Tensor& mask, int64_t stride_h, int64_t stride_w, int64_t pad_h, int64_t pad_w, int64_t dilation_h,
    int64_t dilation_w, int64_t groups, int64_t offset_groups, bool use_mask, std::array<bool, 5> output_mask) {
  return invoke_for_tensors<5>("foveal::deform_conv2d_backward", grad, input, weight, offset, mask, stride_h, stride_w,
                               pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask, output_mask);
}

at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, std::string_view padding, int64_t dilation_h,
                         int64_t dilation_w, int64_t groups, int64_t offset_groups) {
  return invoke_for_tensor("foveal::deform_conv2d", input, weight, offset, mask, bias, 1, 1, 0, 0, dilation_h,
                           dilation_w, groups, offset_groups, mask.defined(), c10::IValue(), false,
                           is_same_padding(Checks("deform_conv2d"), padding));
}

}  // namespace foveal
